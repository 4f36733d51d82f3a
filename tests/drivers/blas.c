/* Stands for a vendor's library that host code calls. "Device" memory is the host's, so it does the work itself. */
int AXPY(int n, float scale, const float *x, float *y) {
    for (int i = 0; i < n; i++) y[i] += scale * x[i];
    return 0;
}
