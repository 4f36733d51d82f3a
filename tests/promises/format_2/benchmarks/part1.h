#define PART1 1
