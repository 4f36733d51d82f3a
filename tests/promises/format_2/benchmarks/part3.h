#define PART3 3
