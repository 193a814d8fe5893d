/* Every figure for a pair of blocks, in one pass over memory.
 *
 * reference.py states the same arithmetic in NumPy, and property tests hold the two equal.
 * The kernel declines, by returning None, what it cannot sum safely in float64: values that are
 * not finite, magnitudes whose squares would overflow or vanish, and int64 beyond 32 bits.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#define FLUSH_DENORMALS 0x8040u /* The FTZ and DAZ bits of MXCSR. */
#endif

/* In the order of KERNEL_TYPES in block.py. */
enum { U8, I8, U16, I16, U32, I32, I64, F16, BF16, F32, F64, TYPE_COUNT };
static const size_t ITEM_SIZE[TYPE_COUNT] = {1, 1, 2, 2, 4, 4, 8, 2, 2, 4, 8};

/* Elements handled at a time. A tile stays in the L1 cache between the loops that use it. */
enum { TILE = 512, BYTE_TILE = 16384 };

typedef struct {
    const char *baseline, *candidate;
    int baseline_type, candidate_type;
    size_t count;
    double atol, rtol, scale, offset;
    int cosine;
} Job;

typedef struct {
    long long differing, outside, max_abs_at, excess_at;
    double max_abs, excess, peak;
    double squared_error, squared_baseline, squared_candidate, dot;
} Figures;

typedef struct {
    int sum, squares, squared_error, differing; /* BYTE_TILE * 255 * 255 fits. */
    uint8_t low, high, largest;
} ByteTile;

/* Four lanes on every processor, so that sums round alike everywhere. */
enum { LANES = 4 };
typedef double Lanes __attribute__((vector_size(32), aligned(8), may_alias));
typedef long long Mask __attribute__((vector_size(32), aligned(8)));

#define LOAD(values, i) (*(const Lanes *)((values) + (i)))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define LANE_SUM(v) (((v)[0] + (v)[1]) + ((v)[2] + (v)[3]))
#define LANE_MAX(v) MAX(MAX((v)[0], (v)[1]), MAX((v)[2], (v)[3]))
#define ABS_EACH(v) ((Lanes)((Mask)(v) & INT64_MAX))
#define DISTANCE(a, b) (MAX(a, b) - MIN(a, b))

/* Compilers turn a comparison wider than the processor's vectors into a branch for each lane. */
typedef double HalfLanes __attribute__((vector_size(16)));
typedef union {
    Lanes lanes;
    Mask mask;
    HalfLanes half[2];
} Halves;
#define HALF(v, i) ((Halves){.lanes = (v)}.half[i])

#define TARGET
#define NAMED(name) name##_portable
#define HALF_WHERE(a, is, b, i) (HalfLanes)(HALF(a, i) is HALF(b, i))
#define WHERE(a, is, b) ((Halves){.half = {HALF_WHERE(a, is, b, 0), HALF_WHERE(a, is, b, 1)}}.mask)
#define MAX_EACH(a, b) ((Lanes)((WHERE(a, >, b) & (Mask)(a)) | (~WHERE(a, >, b) & (Mask)(b))))
#include "kernel_loops.h"
#undef TARGET
#undef NAMED
#undef WHERE
#undef MAX_EACH

#if defined(__x86_64__)
#define WITH_AVX2
#define TARGET __attribute__((target("avx2,f16c"))) /* Every processor with AVX2 has F16C. */
#define NAMED(name) name##_avx2
#define WHERE(a, is, b) ((a) is (b))
#define MAX_EACH(a, b) _mm256_max_pd(a, b)
#include "kernel_loops.h"
#undef TARGET
#undef NAMED

#define WITH_AVX512
#define TARGET __attribute__((target("avx2,f16c,avx512bw,avx512vnni")))
#define NAMED(name) name##_avx512
#include "kernel_loops.h"
#endif

enum { PORTABLE, AVX2, AVX512 };

static int best_instructions(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni")) return AVX512;
    if (__builtin_cpu_supports("avx2")) return AVX2;
#endif
    return PORTABLE;
}

/* `most` is for tests, which hold the loops of every instruction set equal. */
static Figures run(const Job *job, int most) {
#if defined(__x86_64__)
    /* A host that flushes denormals, as torch can be told to, would make them equal to zero. */
    unsigned host_mode = _mm_getcsr();
    _mm_setcsr(host_mode & ~FLUSH_DENORMALS);
    int level = MIN(best_instructions(), most);
    Figures (*volatile loops)(const Job *) =
        level == AVX512 ? measure_avx512 : level == AVX2 ? measure_avx2 : measure_portable;
    Figures figures = loops(job);
    _mm_setcsr(host_mode);
    return figures;
#else
    (void)most;
    return measure_portable(job);
#endif
}

static int is_trustworthy(const Job *job, const Figures *f) {
    const double tiny = 1e-140, huge = 1e280;
    int sums_fit = f->squared_error + f->squared_baseline + f->squared_candidate < huge; /* No NaN. */
    int squares_vanish = (f->differing && f->max_abs < tiny) || (f->peak > 0 && f->peak < tiny) ||
                         (job->cosine && f->differing && f->squared_candidate < tiny * tiny);
    return sums_fit && !squares_vanish;
}

static int holds(const Py_buffer *view, int type, Py_ssize_t count) {
    return type >= 0 && type < TYPE_COUNT && count >= 0 &&
           (size_t)view->len / ITEM_SIZE[type] == (size_t)count &&
           (count == 0 || (uintptr_t)view->buf % ITEM_SIZE[type] == 0);
}

static PyObject *measure(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer baseline, candidate;
    Py_ssize_t count;
    Job job;
    int most = AVX512;
    if (!PyArg_ParseTuple(args, "y*iy*in(ddddp)|i", &baseline, &job.baseline_type, &candidate,
                          &job.candidate_type, &count, &job.atol, &job.rtol, &job.scale,
                          &job.offset, &job.cosine, &most))
        return NULL;

    PyObject *result = NULL;
    if (holds(&baseline, job.baseline_type, count) && holds(&candidate, job.candidate_type, count)) {
        job.baseline = baseline.buf;
        job.candidate = candidate.buf;
        job.count = (size_t)count;
        Figures f;
        Py_BEGIN_ALLOW_THREADS
        f = run(&job, most);
        Py_END_ALLOW_THREADS
        result = is_trustworthy(&job, &f)
                     ? Py_BuildValue("LLdLdLddddd", f.differing, f.outside, f.max_abs, f.max_abs_at,
                                     f.excess, f.excess_at, f.peak, f.squared_error,
                                     f.squared_baseline, f.squared_candidate, f.dot)
                     : Py_NewRef(Py_None);
    } else {
        PyErr_SetString(PyExc_ValueError, "each block must hold `count` aligned elements");
    }
    PyBuffer_Release(&baseline);
    PyBuffer_Release(&candidate);
    return result;
}

#include "kernel_files.h"

static PyObject *instruction_set(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    static const char *const NAMES[] = {"portable", "AVX2", "AVX-512"};
    return PyUnicode_FromString(NAMES[best_instructions()]);
}

static PyMethodDef METHODS[] = {
    {"measure", measure, METH_VARARGS, "The figures for two blocks, or None to decline."},
    {"measure_files", measure_files, METH_VARARGS, "Each span's Metrics by block, and its CRCs."},
    {"borrow_crc32", borrow_crc32, METH_VARARGS, "Take the CRC-32 from zlib-ng's loaded module."},
    {"instruction_set", instruction_set, METH_NOARGS, "The loops that this processor runs."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_methods = METHODS};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModuleDef_Init(&MODULE); }
