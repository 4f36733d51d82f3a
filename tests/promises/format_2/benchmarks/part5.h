#define PART5 5
