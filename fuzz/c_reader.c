/* A libFuzzer target for c/tpk.h, which compares its inflate with zlib's. From the top folder:
 *
 *     clang -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -Ic \
 *         fuzz/c_reader.c -lz -o c_reader
 *     mkdir corpus && ./c_reader corpus fixtures/valid fixtures/invalid -max_len=5000
 *
 * An input that starts with a zlib header is a stream. Any other input is a file, whose checksums
 * are first made right, as a faulty writer's are.
 */
#include <zlib.h>

#include "tpk.h"

#define LONGEST_PLANE 70000u
#define LARGEST_TENSOR (1u << 22)

/* tpk.h must accept a stream for just the length at which zlib does, and give the same bytes. */
static void compare_with_zlib(const uint8_t *data, size_t size) {
    static uint8_t expected[LONGEST_PLANE];
    uLongf length = sizeof expected;
    uLong used = size;
    int is_valid = uncompress2(expected, &length, data, &used) == Z_OK && used == size;

    static tpk_inflater_ inflater;
    tpk_span_ stream = {data, size};
    for (size_t tried = length > 0 ? length - 1 : 0; tried <= length + 1; tried++) {
        uint8_t *plane = malloc(tried); /* Of the exact size, so that ASan sees one byte more */
        int should_pass = is_valid && tried == length;
        if (tpk_inflate_(&inflater, stream, plane, tried) != should_pass) abort();
        if (should_pass && memcmp(plane, expected, tried) != 0) abort();
        free(plane);
    }
}

/* Tries a stream as it is, and then ended where its blocks end, with the Adler-32 that fits. */
static void fuzz_stream(const uint8_t *data, size_t size) {
    compare_with_zlib(data, size);

    static uint8_t plane[LONGEST_PLANE];
    z_stream blocks = {.next_in = (Bytef *)data + 2, .avail_in = (uInt)size - 2};
    blocks.next_out = plane;
    blocks.avail_out = sizeof plane;
    inflateInit2(&blocks, -MAX_WBITS);
    inflate(&blocks, Z_FINISH);
    inflateEnd(&blocks);

    size_t end = 2 + blocks.total_in;
    uint8_t *resealed = malloc(end + 4);
    memcpy(resealed, data, end);
    uLong adler = adler32(1, plane, (uInt)blocks.total_out);
    for (size_t i = 0; i < 4; i++) resealed[end + i] = (uint8_t)(adler >> (24 - 8 * i));
    compare_with_zlib(resealed, end + 4);
    free(resealed);
}

static void put_crc(uint8_t *place, const uint8_t *bytes, size_t size) {
    uLong crc = crc32(0, bytes, (uInt)size);
    for (size_t i = 0; i < 4; i++) place[i] = (uint8_t)(crc >> (8 * i));
}

static void reseal_header_and_index(uint8_t *data, size_t size) {
    const size_t index_crc_offset = 56;
    const size_t header_crc_offset = 60;
    tpk_header_ header = tpk_parse_header_(data);
    size_t index_size = tpk_min_(tpk_index_size_(&header), size - TPK_HEADER_SIZE_);
    put_crc(data + index_crc_offset, data + TPK_HEADER_SIZE_, index_size);
    put_crc(data + header_crc_offset, data, header_crc_offset);
}

/* Corrects the open file's own copy of the checksum table. */
static void reseal_blocks(tpk_state_ *state) {
    size_t block_size = state->header.block_size;
    for (size_t i = 0; i < state->header.tensor_count; i++) {
        const tpk_record_ *record = &state->records[i];
        uint8_t *entry = (uint8_t *)state->checksums + record->first_checksum * TPK_CHECKSUM_SIZE_;
        for (size_t start = 0; start < record->length; start += block_size) {
            size_t size = tpk_min_(record->length - start, block_size);
            put_crc(entry, state->memory + record->offset + start, size);
            entry += TPK_CHECKSUM_SIZE_;
        }
    }
}

static void read_everything(tpk_file *file) {
    for (size_t position = 0; position < file->tensor_count; position++) {
        tpk_tensor tensor;
        if (tpk_at(file, position, &tensor) || tensor.nbytes > LARGEST_TENSOR) continue;
        const tpk_attr *attrs;
        size_t count;
        tpk_attrs(file, &tensor, &attrs, &count);
        void *values = malloc((size_t)tensor.nbytes);
        tpk_read(file, &tensor, values, (size_t)tensor.nbytes);
        free(values);
        if (tensor.count > LARGEST_TENSOR / sizeof(float)) continue;
        float *floats = malloc((size_t)tensor.count * sizeof *floats);
        tpk_read_floats(file, &tensor, floats, (size_t)tensor.count);
        free(floats);
    }
}

static void fuzz_file(const uint8_t *data, size_t size) {
    uint8_t *copy = malloc(size);
    memcpy(copy, data, size);
    if (size >= TPK_HEADER_SIZE_) reseal_header_and_index(copy, size);
    tpk_file file;
    if (tpk_open_buffer(&file, copy, size) == TPK_OK) {
        reseal_blocks(file.state_);
        tpk_verify(&file);
        read_everything(&file);
    }
    tpk_close(&file);
    free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size >= 2 && tpk_is_zlib_header_(data)) {
        fuzz_stream(data, size);
    } else {
        fuzz_file(data, size);
    }
    return 0;
}
