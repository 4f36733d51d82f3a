#define PART2 2
