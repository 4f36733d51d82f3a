#include "part1.h"
#include "part2.h"
#include "part3.h"
#include "part4.h"
#include "part5.h"
#include "part6.h"

void scale(float *y, const float *x, int n) {
    for (int i = 0; i < n; i++) y[i] = SCALE * PART1 * x[i];
}
