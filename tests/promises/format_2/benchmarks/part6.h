#define PART6 6
