// Gives stb_image an allocator that refuses large blocks and zeroes the rest.
// Some of its decoders branch on pixels that a short file never wrote, which would make runs differ.
#include <stddef.h>

void *bounded_realloc(void *block, size_t old_size, size_t new_size);

#define STBI_MALLOC(size) bounded_realloc(NULL, 0, size)
#define STBI_REALLOC_SIZED(block, old_size, new_size) bounded_realloc(block, old_size, new_size)
#define STBI_FREE(block) free(block)
#define STBI_MAX_DIMENSIONS 4096
#define STBI_NO_STDIO
