#include "coverage.h"

#include "random.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

/* A count's bucket is its high nibble's entry, or its low nibble's if the high one is 0. */
static const uint8_t low_buckets[16] = {0, 1, 2, 4, 8, 8, 8, 8, 16, 16, 16, 16, 16, 16, 16, 16};
static const uint8_t high_buckets[16] = {0,   32,  64,  64,  64,  64,  64,  64,
                                         128, 128, 128, 128, 128, 128, 128, 128};

uint8_t ff_bucket(uint8_t count) { return count < 16 ? low_buckets[count] : high_buckets[count >> 4]; }

static bool sweep_portable(uint8_t *counters, const uint8_t *runner_seen, size_t size) {
  for (size_t start = 0; start < size; start += FF_BLOCK) {
    bool hit = false;
    FF_EACH_HIT(index, counters + start, FF_BLOCK) {
      if (ff_bucket(counters[start + index]) & ~runner_seen[start + index]) return true;
      hit = true;
    }
    if (hit) __builtin_memset(counters + start, 0, FF_BLOCK);
  }
  return false;
}

#if defined(__x86_64__)
__attribute__((target("avx2"))) static bool sweep_avx2(uint8_t *counters, const uint8_t *runner_seen,
                                                       size_t size) {
  const __m256i low = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)low_buckets));
  const __m256i high = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)high_buckets));
  const __m256i nibble = _mm256_set1_epi8(15), zero = _mm256_setzero_si256();
  for (size_t start = 0; start < size; start += FF_BLOCK) {
    __m256i *block = (__m256i *)(counters + start), counts[4], any = zero, unseen = zero;
    for (int part = 0; part < 4; part++)
      any = _mm256_or_si256(any, counts[part] = _mm256_loadu_si256(block + part));
    if (_mm256_testz_si256(any, any)) continue;
    for (int part = 0; part < 4; part++) {
      /* Every high bucket is greater than every low one, so the maximum picks the right table. */
      __m256i buckets = _mm256_max_epu8(
          _mm256_shuffle_epi8(low, _mm256_and_si256(counts[part], nibble)),
          _mm256_shuffle_epi8(high, _mm256_and_si256(_mm256_srli_epi16(counts[part], 4), nibble)));
      unseen = _mm256_or_si256(
          unseen,
          _mm256_andnot_si256(_mm256_loadu_si256((const __m256i *)(runner_seen + start) + part), buckets));
    }
    if (!_mm256_testz_si256(unseen, unseen)) return true;
    for (int part = 0; part < 4; part++) _mm256_storeu_si256(block + part, zero);
  }
  return false;
}

/* Not __builtin_cpu_supports: that needs a compiler library, which a target's link may leave out. */
enum ff_sweeper ff_best_sweeper(void) {
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE)) return FF_SWEEP_PORTABLE;
  __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  bool saves_wide_registers = (a & 6) == 6;
  return saves_wide_registers && __get_cpuid_count(7, 0, &a, &b, &c, &d) && b & bit_AVX2 ? FF_SWEEP_AVX2
                                                                                         : FF_SWEEP_PORTABLE;
}
#else
#define sweep_avx2 sweep_portable
enum ff_sweeper ff_best_sweeper(void) { return FF_SWEEP_PORTABLE; }
#endif

bool ff_sweep_with(enum ff_sweeper sweeper, uint8_t *counters, const uint8_t *runner_seen, size_t size) {
  return (sweeper == FF_SWEEP_AVX2 ? sweep_avx2 : sweep_portable)(counters, runner_seen, size);
}

bool ff_sweep(uint8_t *counters, const uint8_t *runner_seen, size_t size) {
  static int sweeper = -1;
  if (sweeper < 0) sweeper = ff_best_sweeper();
  return ff_sweep_with(sweeper, counters, runner_seen, size);
}

uint64_t ff_path_hash(const uint8_t *counters, size_t size) {
  uint64_t hash = 0;
  FF_EACH_HIT(index, counters, size) hash += ff_mix(index << 8 | ff_bucket(counters[index]));
  return hash;
}

uint32_t ff_pattern_hash(const uint8_t *counters, size_t size) {
  const uint64_t low_bits = 0x7f7f7f7f7f7f7f7f;
  uint64_t hash = 0;
  for (size_t at = 0; at < size; at += 8) {
    uint64_t word;
    __builtin_memcpy(&word, counters + at, sizeof word);
    /* The top bit of each byte that is not 0. */
    if (word) hash += ff_mix(((((word & low_bits) + low_bits) | word) & ~low_bits) + at * 0x9e3779b97f4a7c15);
  }
  return hash >> 32;
}

size_t ff_features(const uint8_t *counters, size_t size, uint32_t *features) {
  size_t count = 0;
  FF_EACH_HIT(index, counters, size)
  features[count++] = index << 3 | __builtin_ctz(ff_bucket(counters[index]) | 128);
  return count;
}
