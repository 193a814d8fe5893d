/* Spans of files: each block is read, checksummed and measured, and none takes the GIL.
 *
 * Whatever is amiss gives None. Python then goes over the span itself, and tells what it was.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

enum { LINE = 64 }; /* Of the cache. */
#define WHOLE_LINES(bytes) (((bytes) + LINE - 1) / LINE * LINE)

static uint32_t (*crc32_of)(uint32_t crc, const char *data, size_t size);
static uint32_t (*crc32_join)(uint32_t first, uint32_t second, int64_t second_size);

#include "kernel_tiles.h"

typedef struct {
    PyObject *path; /* As bytes. */
    const char *name;
    long long file_size, modified, offset;
    int type, wants_crc, descriptor;
    uint32_t crc;
    const char *axes; /* If the span is a tile, whose first element is then at `offset`. */
    Py_ssize_t axes_size;
} Side;

typedef struct {
    size_t count;
    Figures figures;
    double at_max_abs[2], at_excess[2]; /* The values of both sides there. */
} Block;

typedef struct {
    Side sides[2];
    Py_ssize_t start, stop, block_size;
    Job job;
    Block *blocks; /* NULL where the span is declined. */
} Span;

/* Returns where the block lies, or NULL. A tile is read whole, with its first block. */
static const char *read_block(const Span *span, Side *side, char *buffer, size_t first, size_t n) {
    size_t width = ITEM_SIZE[side->type], done = first - span->start;
    if (side->axes) {
        Axis axes[MOST_AXES];
        memcpy(axes, side->axes, side->axes_size);
        int count = side->axes_size / sizeof *axes;
        int is_read = done || read_tile(side->descriptor, side->offset, axes, count, width, buffer,
                                        side->wants_crc ? &side->crc : NULL);
        return is_read ? buffer + done * width : NULL;
    }
    ssize_t size = n * width;
    if (pread(side->descriptor, buffer, size, side->offset + first * width) != size) return NULL;
    if (side->wants_crc) side->crc = crc32_of(side->crc, buffer, size);
    return buffer;
}

static int measure_blocks(Span *span, char *const buffers[2]) {
    Job job = span->job;
    job.baseline_type = span->sides[0].type, job.candidate_type = span->sides[1].type;
    Block *block = span->blocks;
    for (Py_ssize_t first = span->start; first < span->stop; first += span->block_size, block++) {
        block->count = job.count = MIN(span->stop - first, span->block_size);
        const char *data[2];
        for (int i = 0; i < 2; i++)
            if (!(data[i] = read_block(span, &span->sides[i], buffers[i], first, job.count)))
                return 0;
        job.baseline = data[0], job.candidate = data[1];
        Figures *f = &block->figures;
        *f = run(&job, AVX512);
        if (!is_trustworthy(&job, f)) return 0;
        for (int i = 0; i < 2; i++) {
            widen_portable(data[i], span->sides[i].type, f->max_abs_at, 1, &block->at_max_abs[i]);
            widen_portable(data[i], span->sides[i].type, f->excess_at, 1, &block->at_excess[i]);
        }
        f->max_abs_at += first, f->excess_at += first;
    }
    return 1;
}

static int is_unchanged(const Side *side) {
    struct stat now;
    return !fstat(side->descriptor, &now) && now.st_size == side->file_size &&
           now.st_mtim.tv_sec * 1000000000ULL + now.st_mtim.tv_nsec == (uint64_t)side->modified;
}

static Py_ssize_t block_count(const Span *span) {
    return (span->stop - span->start - 1) / span->block_size + 1;
}

static void measure_span(Span *span) {
    size_t most = span->stop - span->start;
    if (!span->sides[0].axes) most = MIN(most, (size_t)span->block_size);
    size_t first = WHOLE_LINES(most * ITEM_SIZE[span->sides[0].type]);
    /* Not aligned_alloc, whose offcuts keep glibc from using a freed buffer again. */
    char *memory = malloc(LINE + first + most * ITEM_SIZE[span->sides[1].type]);
    uintptr_t aligned = WHOLE_LINES((uintptr_t)memory);
    char *buffers[] = {(char *)aligned, (char *)(aligned + first)};
    int sound = memory && (span->blocks = calloc(block_count(span), sizeof(Block)));
    for (int i = 0; i < 2; i++) {
        Side *side = &span->sides[i];
        side->descriptor = open(side->name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        sound &= side->descriptor >= 0 && (crc32_of || !side->wants_crc);
    }
    sound = sound && measure_blocks(span, buffers);
    for (int i = 0; i < 2; i++) {
        sound = sound && is_unchanged(&span->sides[i]);
        if (span->sides[i].descriptor >= 0) close(span->sides[i].descriptor);
    }
    free(memory);
    if (!sound) free(span->blocks), span->blocks = NULL;
}

/* False for None, for an empty span, and for a time of modification beyond 64 bits. */
static int parse_span(PyObject *given, Span *span) {
    Side *b = &span->sides[0], *c = &span->sides[1];
    Job *job = &span->job;
    PyObject *paths[2];
    if (!PyTuple_Check(given)) return 0;
    int sound = PyArg_ParseTuple(
        given, "(OLLLip)(OLLLip)nnn(ddddp)|y#y#", &paths[0], &b->file_size, &b->modified, &b->offset,
        &b->type, &b->wants_crc, &paths[1], &c->file_size, &c->modified, &c->offset, &c->type,
        &c->wants_crc, &span->start, &span->stop, &span->block_size, &job->atol, &job->rtol,
        &job->scale, &job->offset, &job->cosine, &b->axes, &b->axes_size, &c->axes, &c->axes_size);
    for (int i = 0; sound && i < 2; i++) {
        Side *side = &span->sides[i];
        sound = 0 <= side->type && side->type < TYPE_COUNT &&
                (size_t)side->axes_size <= MOST_AXES * sizeof(Axis) &&
                PyUnicode_FSConverter(paths[i], &side->path);
        if (sound) side->name = PyBytes_AsString(side->path);
    }
    PyErr_Clear();
    return sound && 0 <= span->start && span->start < span->stop && span->block_size > 0;
}

static PyObject *stored(const Side *side, double value) {
    return side->type < F16 ? PyLong_FromDouble(value) : PyFloat_FromDouble(value);
}

static PyObject *new_spot(PyObject *class, const Span *span, long long at, const double values[2]) {
    return PyObject_CallFunction(class, "LNN", at, stored(&span->sides[0], values[0]),
                                 stored(&span->sides[1], values[1]));
}

static PyObject *new_metrics(PyObject *class, PyObject *spot, const Span *span, const Block *block) {
    const Figures *f = &block->figures;
    PyObject *largest = f->differing ? new_spot(spot, span, f->max_abs_at, block->at_max_abs)
                                     : Py_NewRef(Py_None);
    if (!largest) return NULL;
    PyObject *furthest = !f->excess                       ? Py_NewRef(Py_None)
                         : f->excess_at == f->max_abs_at ? Py_NewRef(largest)
                                                          : new_spot(spot, span, f->excess_at,
                                                                     block->at_excess);
    return PyObject_CallFunction(class, "nLLdNdNddddd", (Py_ssize_t)block->count, f->differing,
                                 f->outside, f->max_abs, largest, f->excess, furthest, f->peak,
                                 f->squared_error, f->squared_baseline, f->squared_candidate, f->dot);
}

static PyObject *new_result(PyObject *metrics, PyObject *spot, const Span *span) {
    if (!span->blocks) return Py_NewRef(Py_None);
    PyObject *parts = PyList_New(block_count(span));
    for (Py_ssize_t i = 0; parts && i < block_count(span); i++) {
        PyObject *part = new_metrics(metrics, spot, span, &span->blocks[i]);
        if (!part || PyList_SetItem(parts, i, part)) Py_CLEAR(parts);
    }
    return parts ? Py_BuildValue("NII", parts, span->sides[0].crc, span->sides[1].crc) : NULL;
}

static PyObject *measure_files(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *given, *metrics, *spot;
    if (!PyArg_ParseTuple(args, "O!OO", &PyList_Type, &given, &metrics, &spot)) return NULL;
    Py_ssize_t count = PyList_Size(given);
    Span *spans = calloc(count + 1, sizeof *spans);
    if (!spans) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        if (!parse_span(PyList_GetItem(given, i), &spans[i])) spans[i].block_size = 0;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++)
        if (spans[i].block_size) measure_span(&spans[i]);
    Py_END_ALLOW_THREADS
    PyObject *results = PyList_New(count);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *result = results ? new_result(metrics, spot, &spans[i]) : NULL;
        if (!result || PyList_SetItem(results, i, result)) Py_CLEAR(results);
        Py_XDECREF(spans[i].sides[0].path);
        Py_XDECREF(spans[i].sides[1].path);
        free(spans[i].blocks);
    }
    free(spans);
    return results;
}

static PyObject *borrow_crc32(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *path;
    if (!PyArg_ParseTuple(args, "O&", PyUnicode_FSConverter, &path)) return NULL;
    void *library = dlopen(PyBytes_AsString(path), RTLD_LAZY | RTLD_NOLOAD);
    Py_DECREF(path);
    if (library) crc32_join = dlsym(library, "zng_crc32_combine");
    if (crc32_join) crc32_of = dlsym(library, "zng_crc32_z");
    Py_RETURN_NONE;
}
