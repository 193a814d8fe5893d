/* The KL divergence of each row of logits, in one pass over memory.
 *
 * divergence.py states the same arithmetic in NumPy, and a test holds the two together.
 */
#include <Python.h>

#include <math.h>
#include <stdint.h>
#include <string.h>

/* Eight lanes on every processor, so that sums round alike everywhere. */
enum { LANES = 8, TILE = 32 * LANES };
typedef float Lanes __attribute__((vector_size(32), aligned(4)));
typedef int32_t Bits __attribute__((vector_size(32), aligned(4)));
#define INLINE static inline __attribute__((always_inline))

/* For x <= 0, to 2e-7. Below -60 it is 0, so that no product is denormal. A NaN stays. */
INLINE Lanes exponential(Lanes x) {
    const float rounder = 0x1.8p23f; /* Adding it leaves a whole number in the low bits. */
    Lanes rounded = x * 1.44269504f + rounder, power = rounded - rounder;
    Lanes r = x - power * 0.693359375f + power * 2.12194440e-4f;
    Lanes rest = (((r * 1.3888889e-3f + 8.3333338e-3f) * r + 4.1666668e-2f) * r + 0.16666667f) * r;
    Lanes mantissa = ((rest + 0.5f) * r + 1.0f) * r + 1.0f;
    Lanes scale = (Lanes)((((Bits)rounded + 127) & 255) << 23);
    return (Lanes)((Bits)(mantissa * scale) & ~(x < -60.0f));
}

INLINE double divergence(const float *before, const float *after, size_t width, float old_peak,
                         float new_peak) {
    double old_total = 0, new_total = 0, expected = 0;
    for (size_t at = 0; at < width;) {
        Lanes old_sum = {0}, new_sum = {0}, change = {0};
        for (size_t stop = at + TILE; at < stop && at < width; at += LANES) {
            Lanes old, new;
            if (at + LANES <= width) {
                memcpy(&old, before + at, sizeof old);
                memcpy(&new, after + at, sizeof new);
                old -= old_peak, new -= new_peak;
            } else {
                for (size_t lane = 0; lane < LANES; lane++) {
                    old[lane] = at + lane < width ? before[at + lane] - old_peak : -100;
                    new[lane] = at + lane < width ? after[at + lane] - new_peak : -100;
                }
            }
            Lanes weight = exponential(old);
            old_sum += weight, new_sum += exponential(new), change += weight * (old - new);
        }
        for (int lane = 0; lane < LANES; lane++)
            old_total += old_sum[lane], new_total += new_sum[lane], expected += change[lane];
    }
    return expected / old_total + log(new_total / old_total);
}

#define DEFINE_ROWS(name)                                                                         \
    static void name(const float *before, const float *after, const float *old_peaks,             \
                     const float *new_peaks, double *out, size_t rows, size_t width) {            \
        for (size_t row = 0; row < rows; row++, before += width, after += width)                  \
            out[row] = divergence(before, after, width, old_peaks[row], new_peaks[row]);          \
    }

DEFINE_ROWS(rows_portable)
#if defined(__x86_64__)
__attribute__((target("avx2"))) DEFINE_ROWS(rows_avx2)
#define ROWS (__builtin_cpu_supports("avx2") ? rows_avx2 : rows_portable)
#else
#define ROWS rows_portable
#endif

static PyObject *measure(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer v[5]; /* Two blocks and the peaks of their rows, in float32; the float64 results. */
    if (!PyArg_ParseTuple(args, "y*y*y*y*w*", &v[0], &v[1], &v[2], &v[3], &v[4]))
        return NULL;
    size_t rows = (size_t)v[4].len / sizeof(double);
    int fit = rows && v[0].len == v[1].len && v[2].len == v[3].len && 2 * v[2].len == v[4].len;
    if (fit) {
        size_t width = (size_t)v[0].len / sizeof(float) / rows;
        Py_BEGIN_ALLOW_THREADS
        ROWS(v[0].buf, v[1].buf, v[2].buf, v[3].buf, v[4].buf, rows, width);
        Py_END_ALLOW_THREADS
    }
    for (int i = 0; i < 5; i++)
        PyBuffer_Release(&v[i]);
    return fit ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "the blocks do not fit");
}

static PyMethodDef METHODS[] = {
    {"measure", measure, METH_VARARGS, "Write the KL divergence of each row."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_divergence", .m_methods = METHODS};

PyMODINIT_FUNC PyInit__divergence(void) { return PyModuleDef_Init(&MODULE); }
