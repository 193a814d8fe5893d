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
#ifdef WITH_AVX2
    for (; type == F16 && n >= 4; first += 4, wide += 4, n -= 4) {
        __m128i halves = _mm_loadl_epi64((const __m128i *)(data + 2 * first));
        _mm256_storeu_pd(wide, _mm256_cvtps_pd(_mm_cvtph_ps(halves)));
    }
#endif
    switch (type) {
        WIDEN(U8, uint8_t, x)
        WIDEN(I8, int8_t, x)
        WIDEN(U16, uint16_t, x)
        WIDEN(I16, int16_t, x)
        WIDEN(U32, uint32_t, x)
        WIDEN(I32, int32_t, x)
        WIDEN(I64, int64_t, x == (int32_t)x ? (double)(int32_t)x : NAN) /* Ids and counts fit. */
        WIDEN(F16, uint16_t, NAMED(float_of_half)(x))
        WIDEN(BF16, uint16_t, NAMED(float_of)((uint32_t)x << 16))
        WIDEN(F32, float, x)
        WIDEN(F64, double, x)
    }
#undef WIDEN
}

/* Returns the tile on the rule's scale, padded with zeros to whole lanes, as is the original. */
TARGET static const double *NAMED(rescaled)(const Job *job, double *values, size_t n,
                                            double *restrict spare) {
    const double scale = job->scale, offset = job->offset;
    for (size_t i = n; i % LANES; i++) values[i] = spare[i] = 0;
    if (scale == 1 && offset == 0) return values;
    for (size_t i = 0; i < n; i++) spare[i] = values[i] * scale + offset;
    return spare;
}

TARGET static double NAMED(dot)(const double *x, const double *y, size_t n) {
    Lanes sum = {0};
    for (size_t i = 0; i < n; i += LANES) sum += LOAD(x, i) * LOAD(y, i);
    return LANE_SUM(sum);
}

TARGET static void NAMED(add_equal_tile)(const double *scaled_b, size_t n, Figures *f) {
    Lanes squares = {0}, peak = {0};
    for (size_t i = 0; i < n; i += LANES) {
        Lanes size = ABS_EACH(LOAD(scaled_b, i));
        squares += size * size;
        peak = MAX_EACH(size, peak);
    }
    f->squared_baseline += LANE_SUM(squares);
    f->peak = MAX(LANE_MAX(peak), f->peak);
}

TARGET static void NAMED(add_tile)(const Job *job, const double *b, const double *c,
                                   const double *scaled_b, size_t first, size_t n, Figures *f) {
    const double atol = job->atol, rtol = job->rtol, scale = job->scale;
    Lanes squares = {0}, peak = {0}, squared_error = {0}, largest = {0}, furthest = {0};
    Mask differing = {0}, outside = {0}; /* A comparison gives -1 where it holds. */
    for (size_t i = 0; i < n; i += LANES) {
        Lanes size = ABS_EACH(LOAD(scaled_b, i)), slack = rtol * size;
        Lanes error = ABS_EACH(LOAD(c, i) - LOAD(b, i)) * scale, excess = error - slack;
        squares += size * size;
        squared_error += error * error;
        differing -= WHERE(LOAD(c, i), !=, LOAD(b, i));
        outside -= WHERE(error, >, atol + slack);
        peak = MAX_EACH(size, peak);
        largest = MAX_EACH(error, largest);
        furthest = MAX_EACH(excess, furthest);
    }
    f->squared_baseline += LANE_SUM(squares);
    f->squared_error += LANE_SUM(squared_error);
    f->differing += LANE_SUM(differing);
    f->outside += LANE_SUM(outside);
    f->peak = MAX(LANE_MAX(peak), f->peak);

    /* Few tiles set a record, so only those are searched for its position. */
    if (LANE_MAX(largest) > f->max_abs || LANE_MAX(furthest) > f->excess)
        for (size_t i = 0; i < n; i++) {
            double error = fabs(c[i] - b[i]) * scale, excess = error - rtol * fabs(scaled_b[i]);
            if (error > f->max_abs) f->max_abs = error, f->max_abs_at = first + i;
            if (excess > f->excess) f->excess = excess, f->excess_at = first + i;
        }
}

TARGET static Figures NAMED(measure_wide)(const Job *job, int equal) {
    Figures f = {0};
    _Alignas(32) double b[TILE], c[TILE], spare_b[TILE], spare_c[TILE];
    for (size_t first = 0; first < job->count; first += TILE) {
        size_t n = MIN(job->count - first, TILE);
        NAMED(widen)(job->baseline, job->baseline_type, first, n, b);
        const double *scaled_b = NAMED(rescaled)(job, b, n, spare_b);
        if (equal) {
            NAMED(add_equal_tile)(scaled_b, n, &f);
            continue;
        }
        NAMED(widen)(job->candidate, job->candidate_type, first, n, c);
        const double *scaled_c = NAMED(rescaled)(job, c, n, spare_c);
        NAMED(add_tile)(job, b, c, scaled_b, first, n, &f);
        if (job->cosine) {
            f.squared_candidate += NAMED(dot)(scaled_c, scaled_c, n);
            f.dot += NAMED(dot)(scaled_b, scaled_c, n);
        }
    }
    if (equal && job->cosine) f.squared_candidate = f.dot = f.squared_baseline;
    return f;
}

#if defined(WITH_AVX512)
/* VNNI multiplies unsigned bytes by signed ones, and x * x = x * (x - 128) + 128 * x. */
TARGET static size_t NAMED(add_byte_vectors)(const uint8_t *b, const uint8_t *c, size_t n,
                                             ByteTile *t) {
    const __m512i zero = _mm512_setzero_si512(), one = _mm512_set1_epi8(1);
    const __m512i middle = _mm512_set1_epi8(-128);
    __m512i sum = zero, squares = zero, error_sum = zero, squared_error = zero, differing = zero;
    __m512i low = _mm512_set1_epi8(-1), high = zero, largest = zero;
    size_t done = 0;
    for (; done + 64 <= n; done += 64) {
        __m512i x = _mm512_loadu_si512(b + done), y = _mm512_loadu_si512(c + done);
        __m512i error = _mm512_sub_epi8(_mm512_max_epu8(x, y), _mm512_min_epu8(x, y));
        sum = _mm512_dpbusd_epi32(sum, x, one);
        squares = _mm512_dpbusd_epi32(squares, x, x ^ middle);
        error_sum = _mm512_dpbusd_epi32(error_sum, error, one);
        squared_error = _mm512_dpbusd_epi32(squared_error, error, error ^ middle);
        differing = _mm512_dpbusd_epi32(differing, _mm512_min_epu8(error, one), one);
        low = _mm512_min_epu8(x, low);
        high = _mm512_max_epu8(x, high);
        largest = _mm512_max_epu8(error, largest);
    }
    t->sum = _mm512_reduce_add_epi32(sum);
    t->squares = _mm512_reduce_add_epi32(squares) + 128 * t->sum;
    t->squared_error =
        _mm512_reduce_add_epi32(squared_error) + 128 * _mm512_reduce_add_epi32(error_sum);
    t->differing = _mm512_reduce_add_epi32(differing);
    typedef uint8_t Bytes __attribute__((vector_size(64)));
    for (int lane = 0; lane < 64; lane++) {
        t->low = MIN(((Bytes)low)[lane], t->low);
        t->high = MAX(((Bytes)high)[lane], t->high);
        t->largest = MAX(((Bytes)largest)[lane], t->largest);
    }
    return done;
}
#elif defined(WITH_AVX2)
TARGET static inline __m256i squares_of_bytes(__m256i bytes) {
    __m256i even = _mm256_and_si256(bytes, _mm256_set1_epi16(0xff));
    __m256i odd = _mm256_srli_epi16(bytes, 8);
    return _mm256_add_epi32(_mm256_madd_epi16(even, even), _mm256_madd_epi16(odd, odd));
}

/* Compilers widen bytes with shuffles here, at a third of this speed. Returns the bytes done. */
TARGET static size_t NAMED(add_byte_vectors)(const uint8_t *b, const uint8_t *c, size_t n,
                                             ByteTile *t) {
    const __m256i zero = _mm256_setzero_si256(), one = _mm256_set1_epi8(1);
    __m256i sum = zero, squares = zero, squared_error = zero, differing = zero;
    __m256i low = _mm256_set1_epi8(-1), high = zero, largest = zero;
    size_t done = 0;
    for (; done + 32 <= n; done += 32) {
        __m256i x = _mm256_loadu_si256((const __m256i *)(b + done));
        __m256i y = _mm256_loadu_si256((const __m256i *)(c + done));
        __m256i error = _mm256_or_si256(_mm256_subs_epu8(x, y), _mm256_subs_epu8(y, x));
        sum = _mm256_add_epi32(sum, _mm256_sad_epu8(x, zero));
        squares = _mm256_add_epi32(squares, squares_of_bytes(x));
        squared_error = _mm256_add_epi32(squared_error, squares_of_bytes(error));
        differing = _mm256_add_epi32(differing, _mm256_sad_epu8(_mm256_min_epu8(error, one), zero));
        low = _mm256_min_epu8(x, low);
        high = _mm256_max_epu8(x, high);
        largest = _mm256_max_epu8(error, largest);
    }
    typedef int Words __attribute__((vector_size(32)));
    typedef uint8_t Bytes __attribute__((vector_size(32)));
    for (int lane = 0; lane < 8; lane++) {
        t->sum += ((Words)sum)[lane];
        t->squares += ((Words)squares)[lane];
        t->squared_error += ((Words)squared_error)[lane];
        t->differing += ((Words)differing)[lane];
    }
    for (int lane = 0; lane < 32; lane++) {
        t->low = MIN(((Bytes)low)[lane], t->low);
        t->high = MAX(((Bytes)high)[lane], t->high);
        t->largest = MAX(((Bytes)largest)[lane], t->largest);
    }
    return done;
}
#endif

TARGET static ByteTile NAMED(byte_tile)(const uint8_t *b, const uint8_t *c, size_t n) {
    ByteTile t = {.low = 255};
    size_t i = 0;
#ifdef WITH_AVX2
    i = NAMED(add_byte_vectors)(b, c, n, &t);
#endif
    for (; i < n; i++) {
        uint8_t error = DISTANCE(b[i], c[i]);
        t.sum += b[i];
        t.squares += b[i] * b[i];
        t.squared_error += error * error;
        t.differing += error != 0;
        t.low = MIN(b[i], t.low);
        t.high = MAX(b[i], t.high);
        t.largest = MAX(error, t.largest);
    }
    return t;
}

/* Frames are most of the bytes in a run, so uint8 has its own loops, in exact integers. */
TARGET static Figures NAMED(measure_bytes)(const Job *job) {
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
        ByteTile t = NAMED(byte_tile)(b, c, n);
        sum += t.sum, squares += t.squares, squared_error += t.squared_error;
        low = MIN(t.low, low), high = MAX(t.high, high);
        f.differing += t.differing;
        if (!allowed) {
            f.outside += t.differing;
        } else if (t.largest > allowed) {
            uint16_t outside = 0;
            for (size_t i = 0; i < n; i++) outside += (uint8_t)DISTANCE(b[i], c[i]) > allowed;
            f.outside += outside;
        }
        if (t.largest > largest) {
            size_t i = 0;
            while (i < n - 1 && DISTANCE(b[i], c[i]) != t.largest) i++;
            largest = t.largest, f.max_abs_at = f.excess_at = first + i;
        }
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
    if (same_type && type == U8 && job->rtol == 0 && !job->cosine) return NAMED(measure_bytes)(job);
    int equal = same_type && !memcmp(job->baseline, job->candidate, job->count * ITEM_SIZE[type]);
    return NAMED(measure_wide)(job, equal);
}
