#define PART4 4
