/* The loops of kernel.c, which includes this file once for each instruction set. */

TARGET static inline float NAMED(float_of)(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Masks in place of branches, so that the loop around it vectorises. */
TARGET static inline float NAMED(float_of_half)(uint16_t half) {
    int32_t magnitude = half & 0x7fff;
    uint32_t is_subnormal = -(uint32_t)(magnitude < 0x400);
    uint32_t is_special = -(uint32_t)(magnitude >= 0x7c00);
    uint32_t normal = (((uint32_t)magnitude << 13) + (112u << 23)) | (is_special & 0x7f800000u);
    float small = (float)magnitude * 0x1p-24f;
    uint32_t subnormal;
    memcpy(&subnormal, &small, sizeof subnormal);
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    return NAMED(float_of)(sign | (is_subnormal & subnormal) | (~is_subnormal & normal));
}

/* Every type becomes float64, exactly, so one set of loops serves every mixed pair. */
TARGET static void NAMED(widen)(const char *data, int type, size_t first, size_t n,
                                double *restrict wide) {
#define WIDEN(tag, Stored, value)                                                                 \
    case tag:                                                                                     \
        for (size_t i = 0; i < n; i++) {                                                          \
            Stored x = ((const Stored *)data)[first + i];                                         \
            wide[i] = (value);                                                                    \
        }                                                                                         \
        break;
    switch (type) {
        WIDEN(U8, uint8_t, x)
        WIDEN(I8, int8_t, x)
        WIDEN(U16, uint16_t, x)
        WIDEN(I16, int16_t, x)
        WIDEN(U32, uint32_t, x)
        WIDEN(I32, int32_t, x)
        WIDEN(F16, uint16_t, NAMED(float_of_half)(x))
        WIDEN(BF16, uint16_t, NAMED(float_of)((uint32_t)x << 16))
        WIDEN(F32, float, x)
        WIDEN(F64, double, x)
    }
#undef WIDEN
}

/* Rescale a tile and pad it with zeros to whole lanes. */
TARGET static void NAMED(prepare)(double *values, size_t n, double scale, double offset) {
    if (scale != 1 || offset != 0)
        for (size_t i = 0; i < n; i++) values[i] = values[i] * scale + offset;
    for (size_t i = n; i % LANES; i++) values[i] = 0;
}

TARGET static double NAMED(dot)(const double *x, const double *y, size_t n) {
    Lanes sum = {0};
    for (size_t i = 0; i < n; i += LANES) sum += LOAD(x, i) * LOAD(y, i);
    return LANE_SUM(sum);
}

TARGET static void NAMED(add_baseline)(const double *b, size_t n, Figures *f) {
    Lanes squares = {0}, peak = {0};
    for (size_t i = 0; i < n; i += LANES) {
        Lanes size = ABS_EACH(LOAD(b, i));
        squares += size * size;
        peak = MAX_EACH(size, peak);
    }
    f->squared_baseline += LANE_SUM(squares);
    f->peak = MAX(LANE_MAX(peak), f->peak);
}

TARGET static void NAMED(add_errors)(const Job *job, const double *b, const double *error,
                                     size_t first, size_t n, Figures *f) {
    const double atol = job->atol, rtol = job->rtol;
    Lanes squares = {0}, largest = {0}, furthest = {0};
    Mask outside = {0};
    for (size_t i = 0; i < n; i += LANES) {
        Lanes e = LOAD(error, i), slack = rtol * ABS_EACH(LOAD(b, i)), excess = e - slack;
        squares += e * e;
        outside -= e > atol + slack;
        largest = MAX_EACH(e, largest);
        furthest = MAX_EACH(excess, furthest);
    }
    f->squared_error += LANE_SUM(squares);
    f->outside += LANE_SUM(outside);

    /* Few tiles set a record, so only those are searched for its position. */
    if (LANE_MAX(largest) > f->max_abs)
        for (size_t i = 0; i < n; i++)
            if (error[i] > f->max_abs) f->max_abs = error[i], f->max_abs_at = first + i;
    if (LANE_MAX(furthest) > f->excess)
        for (size_t i = 0; i < n; i++) {
            double excess = error[i] - rtol * fabs(b[i]);
            if (excess > f->excess) f->excess = excess, f->excess_at = first + i;
        }
}

TARGET static Figures NAMED(measure_wide)(const Job *job, int equal) {
    Figures f = {0};
    _Alignas(32) double b[TILE], c[TILE], error[TILE];
    for (size_t first = 0; first < job->count; first += TILE) {
        size_t n = MIN(job->count - first, TILE);
        NAMED(widen)(job->baseline, job->baseline_type, first, n, b);
        if (!equal) {
            NAMED(widen)(job->candidate, job->candidate_type, first, n, c);
            long long differing = 0;
            for (size_t i = 0; i < n; i++) {
                error[i] = fabs(c[i] - b[i]);
                differing += c[i] != b[i];
            }
            f.differing += differing;
            NAMED(prepare)(error, n, job->scale, 0);
        }
        NAMED(prepare)(b, n, job->scale, job->offset);
        NAMED(add_baseline)(b, n, &f);
        if (equal) continue;
        NAMED(add_errors)(job, b, error, first, n, &f);
        if (job->cosine) {
            NAMED(prepare)(c, n, job->scale, job->offset);
            f.squared_candidate += NAMED(dot)(c, c, n);
            f.dot += NAMED(dot)(b, c, n);
        }
    }
    if (equal && job->cosine) f.squared_candidate = f.dot = f.squared_baseline;
    return f;
}

/* Frames are most of the bytes in a run, so uint8 has its own loops, in exact integers. */
TARGET static Figures NAMED(measure_bytes)(const Job *job, int equal) {
    uint8_t allowed = 0;
    for (int bit = 128; bit; bit >>= 1)
        if ((allowed | bit) * job->scale <= job->atol) allowed |= bit;
    long long sum = 0, squares = 0, squared_error = 0;
    uint8_t low = 255, high = 0, largest = 0;
    Figures f = {0};

    for (size_t first = 0; first < job->count; first += BYTE_TILE) {
        size_t n = MIN(job->count - first, BYTE_TILE);
        const uint8_t *b = (const uint8_t *)job->baseline + first;
        const uint8_t *c = (const uint8_t *)job->candidate + first;
        int tile_sum = 0, tile_squares = 0;
        for (size_t i = 0; i < n; i++) {
            int16_t level = b[i];
            tile_sum += level;
            tile_squares += level * level;
            low = MIN(b[i], low);
            high = MAX(b[i], high);
        }
        sum += tile_sum, squares += tile_squares;
        if (equal) continue;

        uint8_t error[BYTE_TILE], tile_largest = 0;
        uint16_t differing = 0, outside = 0;
        int tile_error = 0;
        for (size_t i = 0; i < n; i++) {
            uint8_t e = MAX(b[i], c[i]) - MIN(b[i], c[i]);
            error[i] = e;
            tile_largest = MAX(e, tile_largest);
            differing += e != 0;
        }
        for (size_t i = 0; i < n; i++) tile_error += (int16_t)error[i] * (int16_t)error[i];
        if (tile_largest > allowed)
            for (size_t i = 0; i < n; i++) outside += error[i] > allowed;
        if (tile_largest > largest) {
            largest = tile_largest;
            f.max_abs_at = f.excess_at = first + ((uint8_t *)memchr(error, largest, n) - error);
        }
        f.differing += differing, f.outside += outside, squared_error += tile_error;
    }

    /* Rescale the sums about the level nearest to zero, where no large terms cancel. */
    double s = job->scale, o = job->offset;
    long long n = job->count, centre = llround(MIN(MAX(-o / s, 0), 255));
    long long centred_sum = sum - n * centre;
    long long centred_squares = squares - 2 * centre * sum + n * centre * centre;
    double rest = centre * s + o;
    f.squared_baseline = s * s * centred_squares + 2 * s * rest * centred_sum + n * rest * rest;
    f.squared_error = s * s * squared_error;
    f.max_abs = f.excess = largest * s;
    f.peak = n ? MAX(fabs(low * s + o), fabs(high * s + o)) : 0;
    return f;
}

TARGET static Figures NAMED(measure)(const Job *job) {
    int type = job->baseline_type, same_type = type == job->candidate_type;
    int equal = same_type && !memcmp(job->baseline, job->candidate, job->count * ITEM_SIZE[type]);
    if (same_type && type == U8 && job->rtol == 0 && !job->cosine)
        return NAMED(measure_bytes)(job, equal);
    return NAMED(measure_wide)(job, equal);
}
