/* A tile of a transposed view, read from its file into C order. */
#include <unistd.h>

enum { MOST_AXES = 8, MOST_RUNS = 4096 };

/* Axes come in stored order. Strides are in bytes: in the file, and in the tile in C order. */
typedef struct {
    int64_t size, stride, step;
} Axis;

/* The elements that fill two cache lines of the tile, and how far apart they were stored. */
typedef struct {
    int64_t count, stride;
} Strip;

typedef struct {
    int descriptor;
    uint32_t *crc; /* If wanted: what the runs add to the CRC of a range that ends at `end`. */
    int64_t run, end;
    char *to;
    size_t pitch;
} Runs;

static int read_runs(Runs *runs, const Axis *axis, int left, int64_t offset) {
    if (left) {
        for (int64_t i = 0; i < axis->size; i++)
            if (!read_runs(runs, axis + 1, left - 1, offset + i * axis->stride)) return 0;
        return 1;
    }
    if (pread(runs->descriptor, runs->to, runs->run, offset) != runs->run) return 0;
    int64_t further = offset + runs->run - runs->end; /* Positive in a dense view. */
    if (runs->crc) *runs->crc = crc32_join(*runs->crc, crc32_of(0, runs->to, runs->run), further);
    runs->end += further, runs->to += runs->pitch;
    return 1;
}

typedef uint32_t Row __attribute__((vector_size(16)));
typedef uint16_t Shorts __attribute__((vector_size(16)));

#ifdef __clang__
#define PICK(type, a, b, ...) (Row)__builtin_shufflevector((type)a, (type)b, __VA_ARGS__)
#else
#define PICK(type, a, b, ...) (Row)__builtin_shuffle((type)a, (type)b, (type){__VA_ARGS__})
#endif

/* An element of each row in turn. */
static inline void interleave(Row a, Row b, Row to[2], int width) {
    to[0] = width == 4 ? PICK(Row, a, b, 0, 4, 1, 5) : PICK(Shorts, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
    to[1] = width == 4 ? PICK(Row, a, b, 2, 6, 3, 7) : PICK(Shorts, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
}

/* Transposes a strip by squares of one vector a row. Returns how far along `axis` it came. */
static inline __attribute__((always_inline)) int64_t
transpose(Axis axis, const char *from, char *to, int width, Strip strip) {
    const int side = sizeof(Row) / width;
    if (axis.stride != width || strip.count % side) return 0;
    for (int64_t i = 0; i + side <= axis.size; i += side)
        for (int64_t k = 0; k < strip.count; k += side) {
            Row rows[8], mixed[8];
            for (int r = 0; r < side; r++)
                memcpy(rows + r, from + (k + r) * strip.stride + i * width, sizeof(Row));
            for (int pass = 1; pass < side; pass *= 2) {
                for (int r = 0; r < side / 2; r++)
                    interleave(rows[r], rows[side / 2 + r], mixed + 2 * r, width);
                for (int r = 0; r < side; r++) rows[r] = mixed[r];
            }
            for (int r = 0; r < side; r++)
                memcpy(to + (i + r) * axis.step + k * width, rows + r, sizeof(Row));
        }
    return axis.size / side * side;
}

static void reorder(const Axis *axes, int left, const char *from, char *to, int width,
                    Strip strip) {
    const Axis axis = *axes;
    int is_innermost = axis.step == width;
    int64_t at_once = is_innermost ? 2 * LINE / width : 1, done = 0;
    if (left == 1 && !is_innermost) {
        if (width == 4) done = transpose(axis, from, to, 4, strip);
        if (width == 2) done = transpose(axis, from, to, 2, strip);
    }
    for (int64_t i = done; i < axis.size; i += at_once) {
        const char *source = from + i * axis.stride;
        char *target = to + i * axis.step;
        if (is_innermost) strip = (Strip){MIN(at_once, axis.size - i), axis.stride};
#define COPY(size)                                                                                \
    for (int64_t k = 0; k < strip.count; k++)                                                     \
    memcpy(target + k * size, source + k * strip.stride, size)
        if (left > 1) reorder(axes + 1, left - 1, source, target, width, strip);
        else if (width == 4) COPY(4);
        else if (width == 2) COPY(2);
        else if (width == 1) COPY(1);
        else COPY(8);
#undef COPY
    }
}

/* False if it cannot be read, or only in so many runs that reading the gaps too is faster. */
static int read_tile(int descriptor, int64_t offset, Axis *axes, int count, int width, char *tile,
                     uint32_t *crc) {
    int outer = count, is_in_order = 1;
    int64_t run = width, rows = 1;
    while (outer && axes[outer - 1].stride == run) run *= axes[--outer].size;
    for (int i = 0; i < outer; i++) rows *= axes[i].size;
    for (int i = 1; i < count; i++) is_in_order &= axes[i - 1].step > axes[i].step;
    if (rows > MOST_RUNS) return 0;
    Runs runs = {descriptor, crc, run, offset, tile, run};
    if (is_in_order) return read_runs(&runs, axes, outer, offset);

    /* Rows a power of two apart would evict one another from the cache. */
    size_t pitch = runs.pitch = WHOLE_LINES(run) | LINE;
    char *stored = runs.to = malloc(rows * pitch);
    int sound = stored && read_runs(&runs, axes, outer, offset);
    for (int i = outer - 1; i >= 0; pitch *= axes[i--].size) axes[i].stride = pitch;
    if (sound) reorder(axes, count, stored, tile, width, (Strip){0});
    free(stored);
    return sound;
}
