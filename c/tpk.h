/* tpk.h: reads tensorpack (.tpk) files from C99 or C++11. Include it; there is nothing to link.
 *
 *     tpk_file file;
 *     tpk_tensor tensor;
 *     float weight[2][3];
 *     if (tpk_open(&file, "example.tpk") || tpk_find(&file, "fc.weight", &tensor) ||
 *         tpk_read_floats(&file, &tensor, &weight[0][0], 6))
 *         fprintf(stderr, "%s\n", file.message);
 *     tpk_close(&file);
 *
 * A function that returns int gives 0 on success. On failure it gives a TPK_ERR_ code, and explains
 * the failure in file.message. The names and attributes that a file hands out last until tpk_close.
 * There is no global state, and a tpk_file serves one thread at a time.
 *
 * To use the library, read only the first part, "Interface". The implementation follows in the
 * order in which a file is read: header, index, attributes, look-up, values. Names that end in an
 * underscore are private. Comments refer to the numbered sections and rules of SPEC.md.
 *
 * The terms of use are tensorpack's (MIT).
 */
#ifndef TPK_H
#define TPK_H

#include <errno.h>
#include <float.h>
#include <limits.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Interface ------------------------------------------------------------------------------- */

#define TPK_MAX_RANK 32

/* Error codes (section 7) */
enum {
    TPK_OK = 0,
    TPK_ERR_IO,
    TPK_ERR_NOT_FOUND,
    TPK_ERR_LIMIT,
    TPK_ERR_EMPTY_FILE,
    TPK_ERR_TEXT_MODE,
    TPK_ERR_LFS_POINTER,
    TPK_ERR_HTML_PAGE,
    TPK_ERR_ZERO_FILLED,
    TPK_ERR_WRONG_FORMAT,
    TPK_ERR_TRUNCATED,
    TPK_ERR_DAMAGED_HEADER,
    TPK_ERR_NEWER_VERSION,
    TPK_ERR_UNKNOWN_FEATURE,
    TPK_ERR_BAD_HEADER,
    TPK_ERR_TRAILING_DATA,
    TPK_ERR_DAMAGED_INDEX,
    TPK_ERR_BAD_NAME,
    TPK_ERR_BAD_RECORD,
    TPK_ERR_BAD_LAYOUT,
    TPK_ERR_DUPLICATE_NAME,
    TPK_ERR_BAD_ATTRIBUTE,
    TPK_ERR_UNSUPPORTED_ENCODING,
    TPK_ERR_UNSUPPORTED_DTYPE,
    TPK_ERR_DAMAGED_TENSOR,
    TPK_ERR_BAD_VALUE,
    TPK_ERR_BAD_PADDING,
    TPK_ERR_BAD_FRAME_TABLE,
    TPK_ERR_BAD_STREAM,
    TPK_ERR_CANNOT_REPRESENT /* Only from tpk_read_floats and tpk_read_doubles */
};

/* Element types (section 4) */
enum {
    TPK_FLOAT32 = 1,
    TPK_UINT8 = 2,
    TPK_INT8 = 3,
    TPK_UINT16 = 4,
    TPK_INT16 = 5,
    TPK_INT32 = 6,
    TPK_INT64 = 7,
    TPK_STRING = 8,
    TPK_BOOL = 9,
    TPK_FLOAT16 = 10,
    TPK_FLOAT64 = 11,
    TPK_UINT32 = 12,
    TPK_UINT64 = 13,
    TPK_COMPLEX64 = 14,
    TPK_COMPLEX128 = 15,
    TPK_BFLOAT16 = 16,
    TPK_FLOAT8_E4M3FN = 17,
    TPK_FLOAT8_E4M3FNUZ = 18,
    TPK_FLOAT8_E5M2 = 19,
    TPK_FLOAT8_E5M2FNUZ = 20,
    TPK_UINT4 = 21,
    TPK_INT4 = 22,
    TPK_FLOAT4_E2M1FN = 23,
    TPK_FLOAT8_E8M0FNU = 24,
    TPK_UINT2 = 25,
    TPK_INT2 = 26,
    TPK_FLOAT6_E2M3FN = 27,
    TPK_FLOAT6_E3M2FN = 28
};

/* A message shows at most the last 200 bytes of a path or a name. This size holds those bytes,
 * the "..." before them and the closing zero byte. */
#define TPK_SHOWN_SIZE_ 208

typedef struct tpk_file {
    size_t tensor_count;
    char message[768]; /* The last error: the file, the cause and what to do. tpk_close keeps it. */
    struct tpk_state_ *state_;    /* NULL unless the file is open */
    char label_[TPK_SHOWN_SIZE_]; /* The path, as messages show it */
} tpk_file;

typedef struct tpk_tensor {
    const char *name;
    const char *tied_to;    /* The earlier name of this same tensor, or NULL */
    int dtype;              /* TPK_FLOAT32 and so on, or a code from a later version */
    const char *dtype_name; /* "float32" and so on, or "unknown" */
    int rank;
    uint64_t shape[TPK_MAX_RANK];
    uint64_t count;  /* Number of elements */
    uint64_t nbytes; /* Number of bytes that tpk_read writes, however they are stored */
    size_t position_;
} tpk_tensor;

/* An attribute's value, or one item of a list. The attribute's type says which member holds it. */
typedef union tpk_item {
    struct {
        const char *data; /* Ends with a zero byte, and may hold other zero bytes */
        size_t size;      /* Number of bytes, without the closing zero byte */
    } text;               /* TPK_STRING */
    int64_t integer;      /* TPK_INT64, and TPK_BOOL as 0 or 1 */
    double real;          /* TPK_FLOAT64 */
} tpk_item;

typedef struct tpk_attr {
    const char *key;
    int type; /* TPK_STRING, TPK_BOOL, TPK_INT64 or TPK_FLOAT64 */
    int is_list;
    size_t count; /* Number of items, which is 1 unless the attribute is a list */
    const tpk_item *items;
} tpk_attr;

/* Opens a file, and checks its header and index. A failure leaves nothing to release. */
static inline int tpk_open(tpk_file *file, const char *path);

/* Opens a file that is in memory, at any alignment. The bytes must stay there until tpk_close. */
static inline int tpk_open_buffer(tpk_file *file, const void *data, size_t size);

/* Releases the file. Calling it after a failed open, or a second time, is harmless. */
static inline void tpk_close(tpk_file *file);

/* Describes the tensor that has this name. */
static inline int tpk_find(tpk_file *file, const char *name, tpk_tensor *tensor);

/* Describes the tensor at this position, from 0 to file.tensor_count - 1. */
static inline int tpk_at(tpk_file *file, size_t position, tpk_tensor *tensor);

/* These two write the values of a tensor of any real type to a buffer of `count` elements, which
 * must be at least tensor.count. The values are verified and row-major. A float64 is rounded to the
 * nearest float. An integer that would change, or a float that would overflow, is an error. */
static inline int tpk_read_floats(tpk_file *file, const tpk_tensor *tensor, float *buffer,
                                  size_t count);
static inline int tpk_read_doubles(tpk_file *file, const tpk_tensor *tensor, double *buffer,
                                   size_t count);

/* Writes a tensor's values in their own type to a buffer of `size` bytes, at least tensor.nbytes.
 * The values are verified, decompressed, row-major and in the host's byte order. Types of under
 * 8 bits stay packed. Strings come as tensor.count ends of type uint64_t, and then their bytes
 * (section 4). A failure leaves none of the file's bytes in the buffer. */
static inline int tpk_read(tpk_file *file, const tpk_tensor *tensor, void *buffer, size_t size);

/* Gives a tensor's attributes in key order, or the file's metadata if `tensor` is NULL. */
static inline int tpk_attrs(tpk_file *file, const tpk_tensor *tensor, const tpk_attr **attrs,
                            size_t *count);

/* Gives the attribute that has this key, from the file's metadata if `tensor` is NULL. */
static inline int tpk_find_attr(tpk_file *file, const tpk_tensor *tensor, const char *key,
                                tpk_attr *attr);

/* Checks what opening leaves for later: names, attributes, blocks, values, padding and streams. */
static inline int tpk_verify(tpk_file *file);

/* Gives the name that a code has in every language, such as "damaged_tensor". */
static inline const char *tpk_code_name(int code);

/* ---- Platform -------------------------------------------------------------------------------- */

#ifdef _MSC_VER
#pragma warning(push)
#pragma warning(disable : 4996) /* MSVC calls fopen and strerror deprecated. */
#endif

/* Standard C seeks by long, which has only 32 bits on Windows and on 32-bit systems. */
#if defined(_WIN32)
#define TPK_FOPEN_ fopen
#define TPK_SEEK_ _fseeki64
#define TPK_TELL_ _ftelli64
typedef int64_t tpk_offset_;
#elif defined(__GLIBC__) && LONG_MAX < INT64_MAX
/* A feature macro would also declare these functions. But it has no effect once the including file
 * has included a system header, and otherwise it would change that file's ABI. */
#ifndef __USE_LARGEFILE64
extern FILE *fopen64(const char *, const char *);
extern int fseeko64(FILE *, int64_t, int);
extern int64_t ftello64(FILE *);
#endif
#define TPK_FOPEN_ fopen64
#define TPK_SEEK_ fseeko64
#define TPK_TELL_ ftello64
typedef int64_t tpk_offset_;
#else
#define TPK_FOPEN_ fopen
#define TPK_SEEK_ fseek
#define TPK_TELL_ ftell
typedef long tpk_offset_;
#endif

/* The type that %llu prints. */
typedef unsigned long long tpk_llu_;

static inline int tpk_host_is_big_endian_(void) {
    const uint16_t one = 1;
    const uint8_t *bytes = (const uint8_t *)&one;
    return bytes[0] == 0;
}

/* ---- The format's numbers -------------------------------------------------------------------- */

/* Sizes in bytes (sections 2 to 4) */
#define TPK_MAGIC_SIZE_ 8u
#define TPK_HEADER_SIZE_ 64u
#define TPK_MIN_RECORD_SIZE_ 32u
#define TPK_DIM_SIZE_ 8u
#define TPK_CHECKSUM_SIZE_ 4u
#define TPK_ATTR_HEAD_SIZE_ 8u
#define TPK_STRING_END_SIZE_ 8u

/* Limits (sections 2 and 8) */
#define TPK_MAX_NUMBER_ ((UINT64_C(1) << 53) - 1)
#define TPK_MAX_TENSORS_ 10000000u
#define TPK_MAX_INDEX_SIZE_ (1u << 30)
#define TPK_MAX_NAME_SIZE_ 4096u
#define TPK_MAX_ALIGNMENT_ (1u << 30)
#define TPK_MIN_BLOCK_SIZE_ 64u
#define TPK_MAX_BLOCK_SIZE_ (1u << 26)

/* Values of a record's byte_order, memory_order and encoding (section 3) */
enum { TPK_LITTLE_ENDIAN_ = 0, TPK_BIG_ENDIAN_ = 1 };
enum { TPK_ROW_MAJOR_ = 0, TPK_COLUMN_MAJOR_ = 1 };
enum { TPK_RAW_ = 0, TPK_COMPRESSED_ = 1 };

/* A frame table's sizes and limits (section 11) */
#define TPK_FRAME_TABLE_HEAD_SIZE_ 12u
#define TPK_PLANE_SIZE_SIZE_ 4u
#define TPK_MAX_PLANES_ 8u
#define TPK_MIN_FRAME_SIZE_ 64u
#define TPK_MAX_FRAME_SIZE_ (1u << 24)
#define TPK_MAX_EXPANSION_ 1032u

typedef struct {
    const char *name;
    unsigned bits; /* 0 for strings and for unknown types, whose elements have no fixed size */
} tpk_type_;

static inline tpk_type_ tpk_type_of_(unsigned dtype) {
    /* A type's position in this table is its code. */
    static const tpk_type_ types[] = {
        {"unknown", 0},         {"float32", 32},      {"uint8", 8},
        {"int8", 8},            {"uint16", 16},       {"int16", 16},
        {"int32", 32},          {"int64", 64},        {"string", 0},
        {"bool", 8},            {"float16", 16},      {"float64", 64},
        {"uint32", 32},         {"uint64", 64},       {"complex64", 64},
        {"complex128", 128},    {"bfloat16", 16},     {"float8_e4m3fn", 8},
        {"float8_e4m3fnuz", 8}, {"float8_e5m2", 8},   {"float8_e5m2fnuz", 8},
        {"uint4", 4},           {"int4", 4},          {"float4_e2m1fn", 4},
        {"float8_e8m0fnu", 8},  {"uint2", 2},         {"int2", 2},
        {"float6_e2m3fn", 6},   {"float6_e3m2fn", 6}};
    if (dtype >= sizeof types / sizeof *types) return types[0];
    return types[dtype];
}

/* ---- An open file's state -------------------------------------------------------------------- */

/* The header's fields after the magic (section 2). */
typedef struct {
    uint16_t version;
    uint16_t record_size;
    uint32_t features;
    uint64_t file_size;
    uint32_t tensor_count;
    uint32_t dim_count;
    uint32_t names_size;
    uint32_t attrs_size;
    uint32_t checksum_count;
    uint32_t metadata_size;
    uint32_t alignment;
    uint32_t block_size;
    uint32_t index_crc;
} tpk_header_;

/* The attributes of one tensor, or the file's metadata. They are decoded when first asked for. */
typedef struct {
    const uint8_t *bytes;
    tpk_attr *decoded;
    uint32_t size;
    uint32_t decoded_count;
} tpk_attr_run_;

/* A tensor's record (section 3), with pointers to its parts of the index's other tables. */
typedef struct tpk_record_ {
    const char *name;
    const uint8_t *dims;
    const struct tpk_record_ *tied_to; /* The earlier record that owns the bytes, or NULL */
    tpk_attr_run_ attrs;
    const uint8_t *frame_table; /* NULL unless the tensor is compressed and its table is valid */
    uint64_t offset;
    uint64_t length;
    uint64_t decoded_length;
    uint64_t element_count;
    uint32_t first_checksum;
    uint16_t dtype;
    uint8_t rank;
    uint8_t byte_order;
    uint8_t memory_order;
    uint8_t encoding;
    uint8_t has_duplicate_name;
    uint8_t frame_table_code; /* Why a compressed tensor has no frame_table, or TPK_OK */
} tpk_record_;

/* A CRC-32 takes this many bytes a step, with one table for each of them. */
#define TPK_CRC_STEP_ 16u

typedef struct tpk_state_ {
    FILE *stream;          /* The source after tpk_open, and otherwise NULL */
    const uint8_t *memory; /* The source after tpk_open_buffer */
    uint64_t actual_size;  /* What the source measured on opening, whatever its header says */
    tpk_header_ header;
    uint64_t index_size;
    uint8_t *index;
    const uint8_t *checksums; /* The checksum table, within the index */
    tpk_record_ *records;     /* In file order */
    tpk_record_ **by_name;    /* The same records, sorted by name */
    tpk_attr_run_ metadata;
    uint32_t crc_tables[TPK_CRC_STEP_][256]; /* Each file has its own, so threads share nothing. */
} tpk_state_;

/* ---- Errors ---------------------------------------------------------------------------------- */

static inline const char *tpk_code_name(int code) {
    /* A name's position in this table is its code. */
    static const char *const names[] = {
        "ok", "io", "not_found", "limit", "empty_file", "text_mode", "lfs_pointer", "html_page",
        "zero_filled", "wrong_format", "truncated", "damaged_header", "newer_version",
        "unknown_feature", "bad_header", "trailing_data", "damaged_index", "bad_name", "bad_record",
        "bad_layout", "duplicate_name", "bad_attribute", "unsupported_encoding",
        "unsupported_dtype", "damaged_tensor", "bad_value", "bad_padding", "bad_frame_table",
        "bad_stream", "cannot_represent"};
    if (code < 0 || (size_t)code >= sizeof names / sizeof *names) return "unknown";
    return names[code];
}

/* The next step that usually helps with an error of this code. */
static inline const char *tpk_usual_advice_(int code) {
    switch (code) {
    case TPK_ERR_IO:
        return "Check the path and its permissions";
    case TPK_ERR_NOT_FOUND:
        return "Run 'tensorpack info' to see what the file holds";
    case TPK_ERR_LIMIT:
        return "Pack the file again from its source";
    case TPK_ERR_TEXT_MODE:
        return "Copy the file again in binary mode";
    case TPK_ERR_LFS_POINTER:
        return "Run 'git lfs pull'";
    case TPK_ERR_HTML_PAGE:
        return "Download the file again from a direct link";
    case TPK_ERR_WRONG_FORMAT:
        return "Convert it with 'tensorpack pack'";
    case TPK_ERR_NEWER_VERSION:
    case TPK_ERR_UNKNOWN_FEATURE:
    case TPK_ERR_UNSUPPORTED_ENCODING:
    case TPK_ERR_UNSUPPORTED_DTYPE:
        return "Use a newer tpk.h";
    case TPK_ERR_BAD_HEADER:
    case TPK_ERR_BAD_NAME:
    case TPK_ERR_BAD_RECORD:
    case TPK_ERR_BAD_LAYOUT:
    case TPK_ERR_DUPLICATE_NAME:
    case TPK_ERR_BAD_ATTRIBUTE:
    case TPK_ERR_BAD_VALUE:
    case TPK_ERR_BAD_FRAME_TABLE:
    case TPK_ERR_BAD_STREAM:
        return "The file was written wrongly, so pack it again from its source";
    default:
        return "Copy the file again, or run 'tensorpack doctor' on it";
    }
}

/* Every byte of a UTF-8 character but the first has the form 10xxxxxx. */
static inline int tpk_is_continuation_(uint8_t byte) { return (byte & 0xC0) == 0x80; }

/* Copies a path or a name to `shown` for use in a message, and returns `shown`. Long text keeps
 * only its end. Control characters become '?', so that a file cannot send a terminal commands. */
static inline const char *tpk_printable_(char shown[TPK_SHOWN_SIZE_], const char *text) {
    const size_t most_shown = 200;
    const uint8_t *next = (const uint8_t *)text;
    size_t size = strlen(text);
    size_t used = 0;
    if (size > most_shown) {
        next += size - most_shown;
        while (tpk_is_continuation_(*next)) next++;
        memcpy(shown, "...", 3);
        used = 3;
    }
    while (*next) {
        int is_ascii_control = next[0] < 0x20 || next[0] == 0x7F;
        int is_two_byte_control = next[0] == 0xC2 && next[1] >= 0x80 && next[1] <= 0x9F;
        shown[used++] = is_ascii_control || is_two_byte_control ? '?' : (char)*next;
        next += is_two_byte_control ? 2 : 1;
    }
    shown[used] = '\0';
    return shown;
}

/* Sets file.message to "PATH: SUBJECT CAUSE. ADVICE." The subject is the named tensor, or the file
 * if `name` is NULL. The cause is a printf format and its arguments. */
#if defined(__GNUC__) && !defined(_WIN32)
__attribute__((format(printf, 4, 5)))
#endif
static inline void tpk_set_message_(tpk_file *file, const char *advice, const char *name,
                                    const char *cause_format, ...) {
    char subject[224] = "the file";
    if (name) {
        char shown[TPK_SHOWN_SIZE_];
        snprintf(subject, sizeof subject, "tensor '%s'", tpk_printable_(shown, name));
    }

    char cause[256];
    va_list arguments;
    va_start(arguments, cause_format);
    vsnprintf(cause, sizeof cause, cause_format, arguments);
    va_end(arguments);

    /* The precisions let the compiler prove that the message fits. */
    snprintf(file->message, sizeof file->message, "%.207s: %s %s. %.72s.", file->label_, subject,
             cause, advice);
}

/* Each of these sets the message and has the value `code`. After their named arguments come the
 * tensor's name (or NULL), the cause and its arguments. They are macros so that a compiler can see
 * that a failure is never 0, which prevents false warnings about uninitialized variables. */
#define TPK_FAIL_WITH_ADVICE_(file, code, advice, ...) \
    (tpk_set_message_(file, advice, __VA_ARGS__), (code))
#define TPK_FAIL_(file, code, ...) \
    TPK_FAIL_WITH_ADVICE_(file, code, tpk_usual_advice_(code), __VA_ARGS__)

/* Makes a call, and returns its code from the current function if the call fails. */
#define TPK_TRY_(call)               \
    do {                             \
        int failed_ = (call);        \
        if (failed_) return failed_; \
    } while (0)

static inline int tpk_fail_from_errno_(tpk_file *file) {
    return TPK_FAIL_(file, TPK_ERR_IO, NULL, "cannot be read (%s)", strerror(errno));
}

static inline int tpk_fail_out_of_memory_(tpk_file *file) {
    return TPK_FAIL_WITH_ADVICE_(file, TPK_ERR_LIMIT, "Give the program more memory", NULL,
                                 "needs more memory than is free");
}

static inline int tpk_check_open_(tpk_file *file) {
    if (file->state_) return TPK_OK;
    return TPK_FAIL_WITH_ADVICE_(file, TPK_ERR_IO, "Call tpk_open first, and check its result",
                                 NULL, "is not open");
}

/* ---- Numbers, bytes and text ----------------------------------------------------------------- */

/* These three read little-endian numbers at any alignment, on any host. */
static inline uint16_t tpk_u16_(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] | (bytes[1] << 8));
}

static inline uint32_t tpk_u32_(const uint8_t *bytes) {
    return (uint32_t)bytes[0] | ((uint32_t)bytes[1] << 8) | ((uint32_t)bytes[2] << 16) |
           ((uint32_t)bytes[3] << 24);
}

static inline uint64_t tpk_u64_(const uint8_t *bytes) {
    return tpk_u32_(bytes) | ((uint64_t)tpk_u32_(bytes + 4) << 32);
}

static inline void tpk_put_u64_(uint8_t *bytes, uint64_t value) {
    for (unsigned i = 0; i < 8; i++) bytes[i] = (uint8_t)(value >> (8 * i));
}

/* The smaller of two sizes. At least one of them must fit in a size_t. */
static inline size_t tpk_min_(uint64_t first, uint64_t second) {
    return (size_t)(first < second ? first : second);
}

static inline uint64_t tpk_ceil_div_(uint64_t number, uint64_t divisor) {
    return (number + divisor - 1) / divisor;
}

static inline int tpk_is_power_of_two_(uint32_t number) {
    return number != 0 && (number & (number - 1)) == 0;
}

/* Gives zeroed memory, or NULL. A size that size_t cannot hold fails instead of wrapping round. */
static inline void *tpk_allocate_(uint64_t size) {
    if (size >= SIZE_MAX / 2) return NULL;
    if (size == 0) size = 1; /* For no bytes calloc may give NULL, which looks like a failure. */
    return calloc((size_t)size, 1);
}

/* Gives the bitwise OR of all the bytes, which is 0 only if every byte is 0. */
static inline unsigned tpk_bits_set_in_(const uint8_t *bytes, size_t size) {
    unsigned bits = 0;
    for (size_t i = 0; i < size; i++) bits |= bytes[i];
    return bits;
}

static inline int tpk_starts_with_(const uint8_t *bytes, size_t size, const char *prefix) {
    size_t prefix_size = strlen(prefix);
    return size >= prefix_size && memcmp(bytes, prefix, prefix_size) == 0;
}

/* Gives the size of a UTF-8 character of 2 to 4 bytes, or 0 if it is invalid or exceeds `left`. */
static inline size_t tpk_multibyte_size_(const uint8_t *bytes, size_t left) {
    /* A code point must use the shortest form that holds it. The index here is the form's size. */
    static const uint32_t least_code_point[] = {0, 0, 0x80, 0x800, 0x10000};
    uint8_t first = bytes[0];
    size_t size = 0;
    if ((first & 0xE0) == 0xC0) size = 2; /* 110xxxxx */
    if ((first & 0xF0) == 0xE0) size = 3; /* 1110xxxx */
    if ((first & 0xF8) == 0xF0) size = 4; /* 11110xxx */
    if (size == 0 || size > left) return 0;

    uint32_t code_point = first & (0x7Fu >> size);
    for (size_t i = 1; i < size; i++) {
        if (!tpk_is_continuation_(bytes[i])) return 0;
        code_point = (code_point << 6) | (bytes[i] & 0x3Fu);
    }
    int is_surrogate = code_point >= 0xD800 && code_point <= 0xDFFF;
    if (is_surrogate || code_point < least_code_point[size] || code_point > 0x10FFFF) return 0;
    return size;
}

static inline int tpk_is_utf8_(const uint8_t *bytes, size_t size) {
    size_t done = 0;
    while (done < size) {
        if (bytes[done] < 0x80) { /* ASCII */
            done++;
            continue;
        }
        size_t character_size = tpk_multibyte_size_(bytes + done, size - done);
        if (character_size == 0) return 0;
        done += character_size;
    }
    return 1;
}

/* ---- CRC-32 ---------------------------------------------------------------------------------- */

/* Fills crc_tables[later][byte] with what `byte` adds to a CRC when `later` bytes follow it. */
static inline void tpk_build_crc_tables_(tpk_state_ *state) {
    const uint32_t polynomial = 0xEDB88320u;
    uint32_t(*tables)[256] = state->crc_tables;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = (crc & 1) ? (crc >> 1) ^ polynomial : crc >> 1;
        tables[0][byte] = crc;
    }
    for (unsigned later = 1; later < TPK_CRC_STEP_; later++) {
        for (unsigned byte = 0; byte < 256; byte++) {
            uint32_t crc = tables[later - 1][byte];
            tables[later][byte] = (crc >> 8) ^ tables[0][crc & 0xFF];
        }
    }
}

/* Gives what the four bytes of `word` add to a CRC when `later` bytes follow them. */
static inline uint32_t tpk_crc_of_word_(const tpk_state_ *state, uint32_t word, unsigned later) {
    const uint32_t(*tables)[256] = state->crc_tables + later;
    return tables[3][word & 0xFF] ^ tables[2][(word >> 8) & 0xFF] ^
           tables[1][(word >> 16) & 0xFF] ^ tables[0][word >> 24];
}

static inline uint32_t tpk_crc_(const tpk_state_ *state, const uint8_t *bytes, size_t size) {
    uint32_t crc = 0xFFFFFFFFu;
    while (size >= TPK_CRC_STEP_) {
        /* Only the first word depends on the step before, so the other words need not wait. */
        crc = tpk_crc_of_word_(state, tpk_u32_(bytes + 12), 0) ^
              tpk_crc_of_word_(state, tpk_u32_(bytes + 8), 4) ^
              tpk_crc_of_word_(state, tpk_u32_(bytes + 4), 8) ^
              tpk_crc_of_word_(state, tpk_u32_(bytes) ^ crc, 12);
        bytes += TPK_CRC_STEP_;
        size -= TPK_CRC_STEP_;
    }
    for (size_t i = 0; i < size; i++)
        crc = (crc >> 8) ^ state->crc_tables[0][(crc ^ bytes[i]) & 0xFF];
    return ~crc;
}

/* ---- The source: a stream or memory ---------------------------------------------------------- */

static inline int tpk_open_stream_(tpk_file *file, const char *path) {
    FILE *stream = TPK_FOPEN_(path, "rb");
    if (!stream) return tpk_fail_from_errno_(file);
    file->state_->stream = stream;

    /* A directory can be opened and measured. Only a read reports what it is. */
    if (getc(stream) == EOF && ferror(stream)) return tpk_fail_from_errno_(file);

    if (TPK_SEEK_(stream, 0, SEEK_END) != 0) return tpk_fail_from_errno_(file);
    tpk_offset_ size = TPK_TELL_(stream);
    if (size < 0) return tpk_fail_from_errno_(file);
    file->state_->actual_size = (uint64_t)size;
    return TPK_OK;
}

/* Copies bytes of the source to `out`. The caller has checked that they lie within actual_size. */
static inline int tpk_fetch_(tpk_file *file, uint64_t offset, uint8_t *out, size_t size) {
    FILE *stream = file->state_->stream;
    if (!stream) {
        if (size > 0) memcpy(out, file->state_->memory + offset, size);
        return TPK_OK;
    }
    clearerr(stream);
    if (TPK_SEEK_(stream, (tpk_offset_)offset, SEEK_SET) != 0) return tpk_fail_from_errno_(file);
    if (fread(out, 1, size, stream) == size) return TPK_OK;
    if (ferror(stream)) return tpk_fail_from_errno_(file);
    return TPK_FAIL_(file, TPK_ERR_TRUNCATED, NULL, "was cut short while it was open");
}

/* ---- The header ------------------------------------------------------------------------------ */
/* Here `head` is the file's first 64 bytes, and `size` is below 64 only if the file is shorter. */

/* Says whether the magic is there in a form that a transfer as text leaves. */
static inline int tpk_has_text_mode_magic_(const uint8_t *head, size_t size) {
    static const char *const forms[] = {
        "\x89TPK\n",         /* CR LF became LF. */
        "\x89TPK\r\r",       /* Every LF became CR LF. */
        "\x89TPK\r\n\x1A\r", /* A lone LF became CR LF. */
        "\tTPK",             /* The high bit was cleared. */
        "?TPK",              /* The byte that is not ASCII was replaced. */
        "\xC2\x89TPK",       /* Latin-1 was converted to UTF-8. */
        "\xEF\xBF\xBDTPK"};  /* The byte that is not UTF-8 was replaced. */
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        if (tpk_starts_with_(head, size, forms[i])) return 1;
    }
    return 0;
}

/* These two stand in for isspace and tolower, whose answers depend on the locale. */
static inline int tpk_is_space_(uint8_t byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static inline uint8_t tpk_to_lower_(uint8_t byte) {
    if (byte >= 'A' && byte <= 'Z') return (uint8_t)(byte - 'A' + 'a');
    return byte;
}

static inline int tpk_is_html_(const uint8_t *head, size_t size) {
    const char *byte_order_mark = "\xEF\xBB\xBF";
    size_t start = 0;
    if (tpk_starts_with_(head, size, byte_order_mark)) start = strlen(byte_order_mark);
    while (start < size && tpk_is_space_(head[start])) start++;

    uint8_t text[TPK_HEADER_SIZE_] = {0};
    size_t text_size = size - start;
    for (size_t i = 0; i < text_size; i++) text[i] = tpk_to_lower_(head[start + i]);
    return tpk_starts_with_(text, text_size, "<!doctype html") ||
           tpk_starts_with_(text, text_size, "<html");
}

/* Rules 1 to 5: names the things that a failed copy or download leaves in place of a file. */
static inline int tpk_check_transfer_(tpk_file *file, const uint8_t *head, size_t size) {
    if (size == 0) return TPK_FAIL_(file, TPK_ERR_EMPTY_FILE, NULL, "is empty");
    if (tpk_has_text_mode_magic_(head, size))
        return TPK_FAIL_(file, TPK_ERR_TEXT_MODE, NULL, "was changed by being copied as text");
    if (tpk_starts_with_(head, size, "version https://git-lfs"))
        return TPK_FAIL_(file, TPK_ERR_LFS_POINTER, NULL, "is only a Git LFS pointer");
    if (tpk_is_html_(head, size)) return TPK_FAIL_(file, TPK_ERR_HTML_PAGE, NULL, "is a web page");
    if (tpk_bits_set_in_(head, size) == 0)
        return TPK_FAIL_(file, TPK_ERR_ZERO_FILLED, NULL, "has zeros in place of its header");
    return TPK_OK;
}

/* Rules 6 to 8: the header is ours, whole and undamaged. */
static inline int tpk_check_magic_and_crc_(tpk_file *file, const uint8_t *head, size_t size) {
    static const uint8_t magic[TPK_MAGIC_SIZE_] = {0x89, 'T', 'P', 'K', '\r', '\n', 0x1A, '\n'};
    int wrong_bytes = 0;
    for (size_t i = 0; i < tpk_min_(size, sizeof magic); i++) {
        if (head[i] != magic[i]) wrong_bytes++;
    }

    /* One wrong byte in a whole magic is more likely damage than another format. */
    int allowed = size >= sizeof magic ? 1 : 0;
    if (wrong_bytes > allowed)
        return TPK_FAIL_(file, TPK_ERR_WRONG_FORMAT, NULL, "is not a tensorpack file");
    if (size < TPK_HEADER_SIZE_)
        return TPK_FAIL_(file, TPK_ERR_TRUNCATED, NULL, "ends inside its header");

    const size_t crc_offset = TPK_HEADER_SIZE_ - TPK_CHECKSUM_SIZE_;
    if (wrong_bytes > 0 || tpk_crc_(file->state_, head, crc_offset) != tpk_u32_(head + crc_offset))
        return TPK_FAIL_(file, TPK_ERR_DAMAGED_HEADER, NULL, "has a damaged header");
    return TPK_OK;
}

static inline tpk_header_ tpk_parse_header_(const uint8_t *head) {
    tpk_header_ header;
    header.version = tpk_u16_(head + 8);
    header.record_size = tpk_u16_(head + 10);
    header.features = tpk_u32_(head + 12);
    header.file_size = tpk_u64_(head + 16);
    header.tensor_count = tpk_u32_(head + 24);
    header.dim_count = tpk_u32_(head + 28);
    header.names_size = tpk_u32_(head + 32);
    header.attrs_size = tpk_u32_(head + 36);
    header.checksum_count = tpk_u32_(head + 40);
    header.metadata_size = tpk_u32_(head + 44);
    header.alignment = tpk_u32_(head + 48);
    header.block_size = tpk_u32_(head + 52);
    header.index_crc = tpk_u32_(head + 56);
    return header;
}

static inline uint64_t tpk_index_size_(const tpk_header_ *header) {
    uint64_t records_size = (uint64_t)header->tensor_count * header->record_size;
    uint64_t dims_size = (uint64_t)header->dim_count * TPK_DIM_SIZE_;
    uint64_t checksums_size = (uint64_t)header->checksum_count * TPK_CHECKSUM_SIZE_;
    return records_size + dims_size + header->names_size + header->attrs_size + checksums_size;
}

/* The offset of the first byte after the index. */
static inline uint64_t tpk_index_end_(const tpk_state_ *state) {
    return TPK_HEADER_SIZE_ + state->index_size;
}

/* Rule 11: gives the name of the first field that section 2 does not allow, or NULL. */
static inline const char *tpk_invalid_field_(const tpk_header_ *header) {
    if (header->version == 0) return "version";
    if (header->record_size < TPK_MIN_RECORD_SIZE_ || header->record_size % 8 != 0)
        return "record_size";
    if (header->metadata_size > header->attrs_size) return "metadata_size";
    if (!tpk_is_power_of_two_(header->alignment) || header->alignment > TPK_MAX_ALIGNMENT_)
        return "alignment";
    if (!tpk_is_power_of_two_(header->block_size) || header->block_size < TPK_MIN_BLOCK_SIZE_ ||
        header->block_size > TPK_MAX_BLOCK_SIZE_)
        return "block_size";
    return NULL;
}

/* Rules 9 to 15. Once they pass, the index is no larger than the file, and is safe to allocate. */
static inline int tpk_check_header_(tpk_file *file) {
    const tpk_state_ *state = file->state_;
    const tpk_header_ *header = &state->header;
    if (header->version > 1)
        return TPK_FAIL_(file, TPK_ERR_NEWER_VERSION, NULL,
                         "is in format version %d, and this reader knows only version 1",
                         header->version);
    if (header->features != 0)
        return TPK_FAIL_(file, TPK_ERR_UNKNOWN_FEATURE, NULL,
                         "needs a feature that this reader lacks");

    const char *field = tpk_invalid_field_(header);
    if (field)
        return TPK_FAIL_(file, TPK_ERR_BAD_HEADER, NULL, "has an invalid %s in its header", field);

    if (header->file_size > TPK_MAX_NUMBER_ || header->tensor_count > TPK_MAX_TENSORS_ ||
        state->index_size > TPK_MAX_INDEX_SIZE_)
        return TPK_FAIL_(file, TPK_ERR_LIMIT, NULL,
                         "declares more bytes or tensors than the format allows");
    if (tpk_index_end_(state) > header->file_size)
        return TPK_FAIL_(file, TPK_ERR_BAD_HEADER, NULL,
                         "declares an index that is larger than the whole file");
    if (state->actual_size < header->file_size)
        return TPK_FAIL_(file, TPK_ERR_TRUNCATED, NULL, "is cut short: it has %llu of %llu bytes",
                         (tpk_llu_)state->actual_size, (tpk_llu_)header->file_size);
    if (state->actual_size > header->file_size)
        return TPK_FAIL_(file, TPK_ERR_TRAILING_DATA, NULL,
                         "is too long: it has %llu bytes, and should have %llu",
                         (tpk_llu_)state->actual_size, (tpk_llu_)header->file_size);
    return TPK_OK;
}

/* Rules 1 to 15. */
static inline int tpk_load_header_(tpk_file *file) {
    tpk_state_ *state = file->state_;
    uint8_t head[TPK_HEADER_SIZE_] = {0};
    size_t size = tpk_min_(state->actual_size, sizeof head);
    TPK_TRY_(tpk_fetch_(file, 0, head, size));
    TPK_TRY_(tpk_check_transfer_(file, head, size));
    TPK_TRY_(tpk_check_magic_and_crc_(file, head, size));
    state->header = tpk_parse_header_(head);
    state->index_size = tpk_index_size_(&state->header);
    return tpk_check_header_(file);
}

/* ---- The index ------------------------------------------------------------------------------- */
/* A file must get the code of the first rule that it breaks. So each rule is applied to all the
 * records before the next rule, unless the two rules share a code. */

static inline void tpk_parse_record_(tpk_record_ *record, const uint8_t *bytes) {
    record->offset = tpk_u64_(bytes);
    record->length = tpk_u64_(bytes + 8);
    record->decoded_length = record->length; /* A frame table replaces this. */
    record->first_checksum = tpk_u32_(bytes + 16);
    record->attrs.size = tpk_u32_(bytes + 20);
    record->dtype = tpk_u16_(bytes + 24);
    record->rank = bytes[26];
    record->byte_order = bytes[27];
    record->memory_order = bytes[28];
    record->encoding = bytes[29];
}

static inline uint64_t tpk_dim_(const tpk_record_ *record, int axis) {
    return tpk_u64_(record->dims + (size_t)axis * TPK_DIM_SIZE_);
}

/* The size of the ends with which a string tensor's bytes start. */
static inline uint64_t tpk_string_ends_size_(const tpk_record_ *record) {
    return record->element_count * TPK_STRING_END_SIZE_;
}

/* Rules 17 and 18: gives each record its name. */
static inline int tpk_assign_names_(tpk_file *file, const uint8_t *table) {
    tpk_state_ *state = file->state_;
    size_t table_size = state->header.names_size;
    size_t used = 0;
    size_t named = 0;
    while (named < state->header.tensor_count) {
        const uint8_t *name = table + used;
        const uint8_t *zero = (const uint8_t *)memchr(name, 0, table_size - used);
        if (!zero || zero == name) break; /* The name has no end, or is empty. */
        state->records[named++].name = (const char *)name;
        used += (size_t)(zero - name) + 1;
    }
    if (named < state->header.tensor_count || used < table_size)
        return TPK_FAIL_(file, TPK_ERR_BAD_NAME, NULL, "does not have one name for each tensor");
    if (!tpk_is_utf8_(table, table_size))
        return TPK_FAIL_(file, TPK_ERR_BAD_NAME, NULL, "has a name that is not UTF-8");
    return TPK_OK;
}

/* Rule 19. */
static inline int tpk_check_name_and_rank_(tpk_file *file, const tpk_record_ *record) {
    if (strlen(record->name) > TPK_MAX_NAME_SIZE_)
        return TPK_FAIL_(file, TPK_ERR_LIMIT, record->name,
                         "has a name longer than the %u bytes that the format allows",
                         TPK_MAX_NAME_SIZE_);
    if (record->rank > TPK_MAX_RANK)
        return TPK_FAIL_(file, TPK_ERR_LIMIT, record->name, "has %d axes, and the format allows %d",
                         record->rank, TPK_MAX_RANK);
    return TPK_OK;
}

/* Rule 20. */
static inline int tpk_check_orders_(tpk_file *file, const tpk_record_ *record) {
    if (record->byte_order > TPK_BIG_ENDIAN_)
        return TPK_FAIL_(file, TPK_ERR_BAD_RECORD, record->name, "has an invalid byte order");
    if (record->memory_order > TPK_COLUMN_MAJOR_)
        return TPK_FAIL_(file, TPK_ERR_BAD_RECORD, record->name, "has an invalid memory order");
    return TPK_OK;
}

/* Rule 21: gives each record its dimensions and attributes. The totals are checked first, so that
 * no pointer is ever made that lies outside its table. */
static inline int tpk_assign_dims_and_attrs_(tpk_file *file, const uint8_t *dims,
                                             const uint8_t *attrs) {
    tpk_state_ *state = file->state_;
    const tpk_header_ *header = &state->header;
    uint64_t dim_count = 0;
    uint64_t attrs_size = header->metadata_size;
    for (size_t i = 0; i < header->tensor_count; i++) {
        dim_count += state->records[i].rank;
        attrs_size += state->records[i].attrs.size;
    }
    if (dim_count != header->dim_count || attrs_size != header->attrs_size)
        return TPK_FAIL_(file, TPK_ERR_BAD_RECORD, NULL,
                         "has records whose axes or attributes do not add up to the header's");

    state->metadata.bytes = attrs;
    state->metadata.size = header->metadata_size;
    attrs += header->metadata_size;
    for (size_t i = 0; i < header->tensor_count; i++) {
        tpk_record_ *record = &state->records[i];
        record->dims = dims;
        record->attrs.bytes = attrs;
        dims += record->rank * TPK_DIM_SIZE_;
        attrs += record->attrs.size;
    }
    return TPK_OK;
}

/* Rule 22: sets the record's element count, unless one of its numbers is past the limit. */
static inline int tpk_count_elements_(tpk_file *file, tpk_record_ *record) {
    int is_too_large = record->offset > TPK_MAX_NUMBER_ || record->length > TPK_MAX_NUMBER_;
    int is_empty = 0;
    uint64_t product = 1; /* Of the dimensions that are not 0 */
    for (int axis = 0; axis < record->rank; axis++) {
        uint64_t dim = tpk_dim_(record, axis);
        if (dim == 0) {
            is_empty = 1;
        } else if (dim > TPK_MAX_NUMBER_ / product) {
            is_too_large = 1;
        } else {
            product *= dim;
        }
    }
    if (is_too_large)
        return TPK_FAIL_(file, TPK_ERR_LIMIT, record->name,
                         "has a larger shape, length or offset than the format allows");
    record->element_count = is_empty ? 0 : product;
    return TPK_OK;
}

/* Says whether a tensor's elements can take this many bytes when they are raw. */
static inline int tpk_length_fits_shape_(const tpk_record_ *record, uint64_t length) {
    if (record->dtype == TPK_STRING) {
        if (record->element_count == 0) return length == 0;
        return length >= tpk_string_ends_size_(record);
    }
    unsigned bits = tpk_type_of_(record->dtype).bits;
    if (bits == 0) return 1; /* An unknown type may have any length. */
    return length == tpk_ceil_div_(record->element_count * bits, 8);
}

/* Rule 23. */
static inline int tpk_check_length_(tpk_file *file, const tpk_record_ *record) {
    if (record->encoding != TPK_RAW_ || tpk_length_fits_shape_(record, record->length))
        return TPK_OK;
    return TPK_FAIL_(file, TPK_ERR_BAD_RECORD, record->name,
                     "has a length (%llu) that does not fit its shape and type",
                     (tpk_llu_)record->length);
}

/* These two are for qsort and bsearch, on arrays of pointers to records. */
static inline int tpk_compare_offsets_(const void *first, const void *second) {
    uint64_t first_offset = (*(tpk_record_ *const *)first)->offset;
    uint64_t second_offset = (*(tpk_record_ *const *)second)->offset;
    if (first_offset == second_offset) return 0;
    return first_offset < second_offset ? -1 : 1;
}

static inline int tpk_compare_names_(const void *first, const void *second) {
    return strcmp((*(tpk_record_ *const *)first)->name, (*(tpk_record_ *const *)second)->name);
}

static inline int tpk_tie_agrees_(const tpk_record_ *tie, const tpk_record_ *owner) {
    return tie->length == owner->length && tie->first_checksum == owner->first_checksum &&
           tie->dtype == owner->dtype && tie->byte_order == owner->byte_order &&
           tie->memory_order == owner->memory_order && tie->encoding == owner->encoding &&
           tie->rank == owner->rank &&
           memcmp(tie->dims, owner->dims, tie->rank * TPK_DIM_SIZE_) == 0;
}

/* What the records so far have taken up (section 5). An owner is a record with bytes of its own. */
typedef struct {
    tpk_record_ **owners; /* In order of offset */
    size_t owner_count;
    uint64_t end; /* The offset of the first byte after the last owner */
    uint64_t block_count;
} tpk_placement_;

/* Rules 24 to 29 for the next record, which is empty, an owner, or tied to an earlier owner.
 * Gives what is wrong with the record, or NULL. */
static inline const char *tpk_place_record_(const tpk_state_ *state, tpk_placement_ *placed,
                                            tpk_record_ *record) {
    if (record->length == 0) {
        if (record->offset == 0 && record->first_checksum == 0) return NULL;
        return "is empty, yet has an offset or a checksum";
    }
    if (record->offset % state->header.alignment != 0) return "is not aligned";
    if (record->offset < tpk_index_end_(state)) return "starts before the end of the index";
    if (record->offset + record->length > state->actual_size)
        return "runs past the end of the file";

    int is_owner = record->offset >= placed->end;
    if (is_owner) {
        if (record->first_checksum != placed->block_count)
            return "has its checksums in the wrong place";
        placed->owners[placed->owner_count++] = record;
        placed->end = record->offset + record->length;
        placed->block_count += tpk_ceil_div_(record->length, state->header.block_size);
        return NULL;
    }

    tpk_record_ **owner = (tpk_record_ **)bsearch(&record, placed->owners, placed->owner_count,
                                                  sizeof *placed->owners, tpk_compare_offsets_);
    if (!owner) return "starts inside or before an earlier tensor";
    if (!tpk_tie_agrees_(record, *owner)) return "differs from the tensor that it is tied to";
    record->tied_to = *owner;
    return NULL;
}

/* Rules 24 to 29. */
static inline int tpk_check_placement_(tpk_file *file) {
    tpk_state_ *state = file->state_;
    /* by_name is filled later, so its memory is free to hold the owners. */
    tpk_placement_ placed = {state->by_name, 0, tpk_index_end_(state), 0};
    for (size_t i = 0; i < state->header.tensor_count; i++) {
        tpk_record_ *record = &state->records[i];
        const char *fault = tpk_place_record_(state, &placed, record);
        if (fault) return TPK_FAIL_(file, TPK_ERR_BAD_LAYOUT, record->name, "%s", fault);
    }
    if (placed.block_count != state->header.checksum_count)
        return TPK_FAIL_(file, TPK_ERR_BAD_LAYOUT, NULL,
                         "does not have one checksum for each block");
    return TPK_OK;
}

/* Fills by_name. Duplicate names are only marked here, so that the other tensors stay readable. */
static inline void tpk_sort_by_name_(tpk_state_ *state) {
    size_t count = state->header.tensor_count;
    for (size_t i = 0; i < count; i++) state->by_name[i] = &state->records[i];
    qsort(state->by_name, count, sizeof *state->by_name, tpk_compare_names_);
    for (size_t i = 1; i < count; i++) {
        tpk_record_ *previous = state->by_name[i - 1];
        tpk_record_ *record = state->by_name[i];
        if (strcmp(previous->name, record->name) == 0) {
            previous->has_duplicate_name = 1;
            record->has_duplicate_name = 1;
        }
    }
}

/* Rules 17 to 29: turns the index's bytes into records. */
static inline int tpk_parse_index_(tpk_file *file) {
    tpk_state_ *state = file->state_;
    const tpk_header_ *header = &state->header;
    tpk_record_ *records = state->records;
    size_t count = header->tensor_count;

    /* The records come first, and the four other tables follow with no gaps. */
    const uint8_t *dims = state->index + count * header->record_size;
    const uint8_t *names = dims + (size_t)header->dim_count * TPK_DIM_SIZE_;
    const uint8_t *attrs = names + header->names_size;
    state->checksums = attrs + header->attrs_size;

    for (size_t i = 0; i < count; i++)
        tpk_parse_record_(&records[i], state->index + i * header->record_size);
    TPK_TRY_(tpk_assign_names_(file, names));
    for (size_t i = 0; i < count; i++) TPK_TRY_(tpk_check_name_and_rank_(file, &records[i]));
    for (size_t i = 0; i < count; i++) TPK_TRY_(tpk_check_orders_(file, &records[i]));
    TPK_TRY_(tpk_assign_dims_and_attrs_(file, dims, attrs));
    for (size_t i = 0; i < count; i++) TPK_TRY_(tpk_count_elements_(file, &records[i]));
    for (size_t i = 0; i < count; i++) TPK_TRY_(tpk_check_length_(file, &records[i]));
    return tpk_check_placement_(file);
}

/* Rules 16 to 29. */
static inline int tpk_load_index_(tpk_file *file) {
    tpk_state_ *state = file->state_;
    size_t index_size = (size_t)state->index_size;
    state->index = (uint8_t *)tpk_allocate_(index_size);
    if (!state->index) return tpk_fail_out_of_memory_(file);
    TPK_TRY_(tpk_fetch_(file, TPK_HEADER_SIZE_, state->index, index_size));
    if (tpk_crc_(state, state->index, index_size) != state->header.index_crc)
        return TPK_FAIL_(file, TPK_ERR_DAMAGED_INDEX, NULL, "has a damaged index");

    uint64_t count = state->header.tensor_count;
    state->records = (tpk_record_ *)tpk_allocate_(count * sizeof *state->records);
    state->by_name = (tpk_record_ **)tpk_allocate_(count * sizeof *state->by_name);
    if (!state->records || !state->by_name) return tpk_fail_out_of_memory_(file);
    TPK_TRY_(tpk_parse_index_(file));
    tpk_sort_by_name_(state);
    file->tensor_count = state->header.tensor_count;
    return TPK_OK;
}

/* ---- Parsing attributes ---------------------------------------------------------------------- */
/* A run of attributes is parsed twice. The first pass checks it and counts its parts. The second
 * pass copies those parts into one allocation of the right size. */

/* The stored type of a single value (section 3). A list's type is that of its items, plus 16. */
enum { TPK_ATTR_TEXT_ = 1, TPK_ATTR_BOOL_ = 2, TPK_ATTR_INT64_ = 3, TPK_ATTR_FLOAT64_ = 4 };
#define TPK_ATTR_LIST_BIT_ 16u
#define TPK_ATTR_FRAME_TABLE_ 6u

/* Bytes that are still to be parsed. */
typedef struct {
    const uint8_t *bytes;
    size_t size;
} tpk_span_;

/* Where the parser puts what it finds. In the first pass, the three pointers are NULL. */
typedef struct {
    tpk_attr *attrs;
    tpk_item *items;
    char *next_text;
    size_t attr_count;
    size_t item_count;
} tpk_attr_output_;

/* Moves the first `size` bytes of `rest` to `taken`. Gives 0 if `rest` is too short. */
static inline int tpk_take_(tpk_span_ *rest, size_t size, tpk_span_ *taken) {
    if (size > rest->size) return 0;
    taken->bytes = rest->bytes;
    taken->size = size;
    rest->bytes += size;
    rest->size -= size;
    return 1;
}

/* Gives a copy of the text that ends with a zero byte, or NULL in the first pass. */
static inline const char *tpk_copy_text_(tpk_attr_output_ *output, tpk_span_ text) {
    char *copy = output->next_text;
    if (!copy) return NULL;
    memcpy(copy, text.bytes, text.size);
    copy[text.size] = '\0';
    output->next_text += text.size + 1;
    return copy;
}

/* Gives the tpk_attr.type for a stored type, or 0 if the stored type is from a later version. */
static inline int tpk_attr_type_(unsigned stored_type) {
    switch (stored_type & ~TPK_ATTR_LIST_BIT_) {
    case TPK_ATTR_TEXT_:
        return TPK_STRING;
    case TPK_ATTR_BOOL_:
        return TPK_BOOL;
    case TPK_ATTR_INT64_:
        return TPK_INT64;
    case TPK_ATTR_FLOAT64_:
        return TPK_FLOAT64;
    default:
        return 0;
    }
}

/* Takes the bytes of the next item from an attribute's value. Gives 0 if they are not all there. */
static inline int tpk_take_item_(tpk_span_ *value, const tpk_attr *attr, tpk_span_ *taken) {
    if (attr->type != TPK_STRING)
        return tpk_take_(value, tpk_type_of_((unsigned)attr->type).bits / 8, taken);
    if (!attr->is_list) return tpk_take_(value, value->size, taken);

    tpk_span_ size_field;
    if (!tpk_take_(value, sizeof(uint32_t), &size_field)) return 0;
    return tpk_take_(value, tpk_u32_(size_field.bytes), taken);
}

/* Moves the next item of an attribute's value to the output. Gives 0 if the item is invalid. */
static inline int tpk_parse_item_(tpk_attr_output_ *output, const tpk_attr *attr,
                                  tpk_span_ *value) {
    tpk_span_ stored;
    if (!tpk_take_item_(value, attr, &stored)) return 0;

    tpk_item item = {{NULL, 0}};
    if (attr->type == TPK_STRING) {
        if (!tpk_is_utf8_(stored.bytes, stored.size)) return 0;
        item.text.data = tpk_copy_text_(output, stored);
        item.text.size = stored.size;
    } else if (attr->type == TPK_BOOL) {
        if (stored.bytes[0] > 1) return 0;
        item.integer = stored.bytes[0];
    } else {
        /* The same bits serve as item.integer and as item.real. */
        uint64_t bits = tpk_u64_(stored.bytes);
        memcpy(&item, &bits, sizeof bits);
    }
    if (output->items) output->items[output->item_count] = item;
    output->item_count++;
    return 1;
}

/* Adds one attribute to the output. Gives 0 if its value is invalid. */
static inline int tpk_parse_attr_(tpk_attr_output_ *output, unsigned stored_type, tpk_span_ key,
                                  tpk_span_ value) {
    tpk_attr attr;
    attr.type = tpk_attr_type_(stored_type);
    if (attr.type == 0) return 1; /* Readers skip an attribute of an unknown type. */
    attr.is_list = (stored_type & TPK_ATTR_LIST_BIT_) != 0;

    size_t first_item = output->item_count;
    if (attr.is_list) {
        while (value.size > 0) {
            if (!tpk_parse_item_(output, &attr, &value)) return 0;
        }
    } else {
        if (!tpk_parse_item_(output, &attr, &value)) return 0;
        if (value.size > 0) return 0;
    }

    if (output->attrs) {
        attr.key = tpk_copy_text_(output, key);
        attr.items = output->items + first_item;
        attr.count = output->item_count - first_item;
        output->attrs[output->attr_count] = attr;
    }
    output->attr_count++;
    return 1;
}

/* Says whether a key is UTF-8 with no zero byte, and sorts after the previous key. The first key
 * is compared with an empty key, which also refuses a key that is itself empty. */
static inline int tpk_is_next_key_(tpk_span_ key, tpk_span_ previous) {
    if (memchr(key.bytes, 0, key.size) || !tpk_is_utf8_(key.bytes, key.size)) return 0;
    int order = memcmp(key.bytes, previous.bytes, tpk_min_(key.size, previous.size));
    if (order == 0) return key.size > previous.size;
    return order > 0;
}

/* Takes the next entry of a run. Gives 0 if it is not all there. */
static inline int tpk_take_entry_(tpk_span_ *rest, unsigned *stored_type, tpk_span_ *key,
                                  tpk_span_ *value) {
    tpk_span_ head;
    if (!tpk_take_(rest, TPK_ATTR_HEAD_SIZE_, &head)) return 0;
    *stored_type = tpk_u16_(head.bytes);
    size_t key_size = tpk_u16_(head.bytes + 2);
    size_t value_size = tpk_u32_(head.bytes + 4);
    return tpk_take_(rest, key_size, key) && tpk_take_(rest, value_size, value);
}

/* Makes one pass over a run. Gives 0 if the run is invalid. */
static inline int tpk_parse_run_(const tpk_attr_run_ *run, tpk_attr_output_ *output) {
    tpk_span_ rest = {run->bytes, run->size};
    tpk_span_ previous_key = {run->bytes, 0};
    while (rest.size > 0) {
        unsigned stored_type;
        tpk_span_ key;
        tpk_span_ value;
        if (!tpk_take_entry_(&rest, &stored_type, &key, &value)) return 0;
        if (!tpk_is_next_key_(key, previous_key)) return 0;
        if (!tpk_parse_attr_(output, stored_type, key, value)) return 0;
        previous_key = key;
    }
    return 1;
}

/* ---- Frame tables ---------------------------------------------------------------------------- */
/* A compressed tensor's bytes are cut into frames, and each frame into planes (section 11). */

/* The size of the numbers that byte order applies to, which is 1 if it applies to none. */
static inline size_t tpk_word_size_(const tpk_record_ *record) {
    size_t size = tpk_type_of_(record->dtype).bits / 8;
    int is_complex = record->dtype == TPK_COMPLEX64 || record->dtype == TPK_COMPLEX128;
    if (is_complex) size /= 2; /* The real and imaginary parts are separate numbers. */
    return size > 1 ? size : 1;
}

static inline int tpk_is_known_type_(const tpk_record_ *record) {
    return record->dtype == TPK_STRING || tpk_type_of_(record->dtype).bits > 0;
}

/* Says whether a record has an encoding and a type for which this reader needs a frame table. */
static inline int tpk_has_frames_(const tpk_record_ *record) {
    return record->encoding == TPK_COMPRESSED_ && tpk_is_known_type_(record);
}

/* Gives the value of the frame table in a valid run of attributes, or no bytes if it has none. */
static inline tpk_span_ tpk_find_frame_table_(const tpk_attr_run_ *run) {
    static const char wanted[] = "tpk.frames";
    tpk_span_ rest = {run->bytes, run->size};
    unsigned stored_type;
    tpk_span_ key;
    tpk_span_ value;
    while (tpk_take_entry_(&rest, &stored_type, &key, &value)) {
        int has_key = key.size == strlen(wanted) && memcmp(key.bytes, wanted, key.size) == 0;
        if (has_key && stored_type == TPK_ATTR_FRAME_TABLE_) return value;
    }
    rest.size = 0;
    return rest;
}

static inline size_t tpk_frame_size_(const uint8_t *table) { return tpk_u32_(table + 8); }

/* One frame, as its table describes it. */
typedef struct {
    size_t length;      /* Of its decoded bytes */
    size_t plane_count; /* 1 if the frame is not split */
    uint32_t stored_sizes[TPK_MAX_PLANES_];
} tpk_frame_;

static inline tpk_frame_ tpk_frame_at_(const uint8_t *table, size_t word_size, uint64_t number) {
    tpk_frame_ frame = {0, 1, {0}};
    size_t frame_size = tpk_frame_size_(table);
    frame.length = tpk_min_(tpk_u64_(table) - number * frame_size, frame_size);
    const uint8_t *sizes = table + TPK_FRAME_TABLE_HEAD_SIZE_;
    sizes += (size_t)number * word_size * TPK_PLANE_SIZE_SIZE_;
    for (size_t plane = 0; plane < word_size; plane++) {
        frame.stored_sizes[plane] = tpk_u32_(sizes + plane * TPK_PLANE_SIZE_SIZE_);
        if (plane > 0 && frame.stored_sizes[plane] > 0) frame.plane_count = word_size;
    }
    return frame;
}

/* Rule 38, but for ties. Once it passes, the decoded length is in proportion to the file's size. */
static inline int tpk_is_valid_frame_table_(const tpk_record_ *record, tpk_span_ table) {
    if (table.size < TPK_FRAME_TABLE_HEAD_SIZE_) return 0;
    uint64_t decoded_length = tpk_u64_(table.bytes);
    if (decoded_length == 0 || decoded_length > TPK_MAX_NUMBER_) return 0;
    if (!tpk_length_fits_shape_(record, decoded_length)) return 0;

    size_t frame_size = tpk_frame_size_(table.bytes);
    if (!tpk_is_power_of_two_((uint32_t)frame_size)) return 0;
    if (frame_size < TPK_MIN_FRAME_SIZE_ || frame_size > TPK_MAX_FRAME_SIZE_) return 0;

    size_t word_size = tpk_word_size_(record);
    uint64_t frame_count = tpk_ceil_div_(decoded_length, frame_size);
    uint64_t sizes_size = frame_count * word_size * TPK_PLANE_SIZE_SIZE_;
    if (table.size != TPK_FRAME_TABLE_HEAD_SIZE_ + sizes_size) return 0;

    uint64_t stored_length = 0;
    for (uint64_t number = 0; number < frame_count; number++) {
        tpk_frame_ frame = tpk_frame_at_(table.bytes, word_size, number);
        size_t plane_length = frame.length / frame.plane_count;
        for (size_t plane = 0; plane < frame.plane_count; plane++) {
            uint64_t size = frame.stored_sizes[plane];
            if (size > plane_length || size * TPK_MAX_EXPANSION_ < plane_length) return 0;
            stored_length += size;
        }
    }
    return stored_length == record->length;
}

/* Rules 31 and 38: gives a compressed record its table and its decoded length, or gives a code. */
static inline int tpk_assign_frame_table_(tpk_record_ *record) {
    tpk_attr_output_ counts = {NULL, NULL, NULL, 0, 0};
    if (!tpk_parse_run_(&record->attrs, &counts)) return TPK_ERR_BAD_ATTRIBUTE;
    tpk_span_ table = tpk_find_frame_table_(&record->attrs);
    if (!tpk_is_valid_frame_table_(record, table)) return TPK_ERR_BAD_FRAME_TABLE;

    const tpk_record_ *owner = record->tied_to;
    if (owner) {
        if (owner->frame_table_code) return owner->frame_table_code;
        /* Two valid tables with the same head have the same size. */
        if (memcmp(table.bytes, owner->frame_table, TPK_FRAME_TABLE_HEAD_SIZE_) != 0 ||
            memcmp(table.bytes, owner->frame_table, table.size) != 0)
            return TPK_ERR_BAD_FRAME_TABLE;
    }
    record->frame_table = table.bytes;
    record->decoded_length = tpk_u64_(table.bytes);
    return TPK_OK;
}

/* An invalid table is only marked here, so that the other tensors stay readable. */
static inline void tpk_assign_frame_tables_(tpk_state_ *state) {
    for (size_t i = 0; i < state->header.tensor_count; i++) {
        tpk_record_ *record = &state->records[i];
        if (!tpk_has_frames_(record)) continue;
        record->decoded_length = 0;
        record->frame_table_code = (uint8_t)tpk_assign_frame_table_(record);
    }
}

static inline int tpk_check_frame_table_(tpk_file *file, const tpk_record_ *record) {
    int code = record->frame_table_code;
    if (code == TPK_OK) return TPK_OK;
    return TPK_FAIL_(file, code, record->name, "is compressed, and has no valid frame table");
}

/* ---- Opening and closing --------------------------------------------------------------------- */

/* Opens `path`, or the bytes at `data` if `path` is NULL. After a failure, the caller closes. */
static inline int tpk_open_source_(tpk_file *file, const char *path, const void *data,
                                   size_t size) {
    memset(file, 0, sizeof *file);
    tpk_printable_(file->label_, path ? path : "<buffer>");
    file->state_ = (tpk_state_ *)tpk_allocate_(sizeof *file->state_);
    if (!file->state_) return tpk_fail_out_of_memory_(file);

    if (path) {
        TPK_TRY_(tpk_open_stream_(file, path));
    } else if (data) {
        file->state_->memory = (const uint8_t *)data;
        file->state_->actual_size = size;
    }
    tpk_build_crc_tables_(file->state_);
    TPK_TRY_(tpk_load_header_(file));
    TPK_TRY_(tpk_load_index_(file));
    tpk_assign_frame_tables_(file->state_);
    return TPK_OK;
}

static inline int tpk_open(tpk_file *file, const char *path) {
    if (!path) path = ""; /* No file has this name, so the caller gets TPK_ERR_IO. */
    int code = tpk_open_source_(file, path, NULL, 0);
    if (code) tpk_close(file);
    return code;
}

static inline int tpk_open_buffer(tpk_file *file, const void *data, size_t size) {
    int code = tpk_open_source_(file, NULL, data, size);
    if (code) tpk_close(file);
    return code;
}

static inline void tpk_close(tpk_file *file) {
    tpk_state_ *state = file->state_;
    if (!state) return;
    if (state->stream) fclose(state->stream);
    if (state->records) {
        for (size_t i = 0; i < state->header.tensor_count; i++)
            free(state->records[i].attrs.decoded);
    }
    free(state->metadata.decoded);
    free(state->records);
    free(state->by_name);
    free(state->index);
    free(state);
    file->state_ = NULL;
    file->tensor_count = 0;
}

/* ---- Listing and finding --------------------------------------------------------------------- */

/* Rule 30. */
static inline int tpk_check_unique_name_(tpk_file *file, const tpk_record_ *record) {
    if (!record->has_duplicate_name) return TPK_OK;
    return TPK_FAIL_(file, TPK_ERR_DUPLICATE_NAME, record->name,
                     "has the same name as another tensor");
}

static inline int tpk_at(tpk_file *file, size_t position, tpk_tensor *tensor) {
    memset(tensor, 0, sizeof *tensor);
    TPK_TRY_(tpk_check_open_(file));
    if (position >= file->state_->header.tensor_count)
        return TPK_FAIL_(file, TPK_ERR_NOT_FOUND, NULL, "has no tensor at position %llu",
                         (tpk_llu_)position);
    const tpk_record_ *record = &file->state_->records[position];
    TPK_TRY_(tpk_check_unique_name_(file, record));

    tensor->name = record->name;
    tensor->tied_to = record->tied_to ? record->tied_to->name : NULL;
    tensor->dtype = record->dtype;
    tensor->dtype_name = tpk_type_of_(record->dtype).name;
    tensor->rank = record->rank;
    for (int axis = 0; axis < record->rank; axis++) tensor->shape[axis] = tpk_dim_(record, axis);
    tensor->count = record->element_count;
    tensor->nbytes = record->decoded_length;
    tensor->position_ = position;
    return TPK_OK;
}

static inline int tpk_find(tpk_file *file, const char *name, tpk_tensor *tensor) {
    memset(tensor, 0, sizeof *tensor);
    TPK_TRY_(tpk_check_open_(file));
    const tpk_state_ *state = file->state_;

    /* The search key has the form of an item of by_name: a pointer to a record with that name. */
    tpk_record_ wanted;
    wanted.name = name;
    tpk_record_ *key = &wanted;
    tpk_record_ **found = (tpk_record_ **)bsearch(&key, state->by_name, state->header.tensor_count,
                                                  sizeof *state->by_name, tpk_compare_names_);
    if (!found) return TPK_FAIL_(file, TPK_ERR_NOT_FOUND, name, "is not in the file");
    return tpk_at(file, (size_t)(*found - state->records), tensor);
}

/* Refuses a tpk_tensor from a failed look-up or from another file. Its position would otherwise
 * select the wrong record. The name's address tells which file the tensor came from. */
static inline int tpk_check_tensor_(tpk_file *file, const tpk_tensor *tensor) {
    TPK_TRY_(tpk_check_open_(file));
    const tpk_state_ *state = file->state_;
    if (tensor->position_ < state->header.tensor_count &&
        state->records[tensor->position_].name == tensor->name)
        return TPK_OK;
    return TPK_FAIL_WITH_ADVICE_(file, TPK_ERR_NOT_FOUND,
                                 "Get the tensor from tpk_find or tpk_at, and check the result",
                                 NULL, "does not hold the tensor that was passed");
}

/* ---- Giving out attributes ------------------------------------------------------------------- */

/* Rule 31, which is the first pass. `name` is the tensor's, or NULL for the metadata. */
static inline int tpk_check_attrs_(tpk_file *file, const char *name, const tpk_attr_run_ *run,
                                   tpk_attr_output_ *counts) {
    memset(counts, 0, sizeof *counts);
    if (tpk_parse_run_(run, counts)) return TPK_OK;
    return TPK_FAIL_(file, TPK_ERR_BAD_ATTRIBUTE, name, "has an invalid attribute");
}

/* Decodes a run into one allocation, which holds its attributes, their items, and then all text. */
static inline int tpk_decode_attrs_(tpk_file *file, const char *name, tpk_attr_run_ *run) {
    tpk_attr_output_ counts;
    TPK_TRY_(tpk_check_attrs_(file, name, run, &counts));

    /* The attributes' room is measured in items, so that the items after it are aligned. */
    uint64_t attrs_size = (uint64_t)counts.attr_count * sizeof(tpk_attr);
    uint64_t attrs_room = tpk_ceil_div_(attrs_size, sizeof(tpk_item));
    /* Each text gains a zero byte and loses a longer size field, so the run's size is enough. */
    uint64_t text_size = run->size;
    void *memory = tpk_allocate_((attrs_room + counts.item_count) * sizeof(tpk_item) + text_size);
    if (!memory) return tpk_fail_out_of_memory_(file);

    tpk_attr_output_ output = {NULL, NULL, NULL, 0, 0};
    output.attrs = (tpk_attr *)memory;
    output.items = (tpk_item *)memory + attrs_room;
    output.next_text = (char *)(output.items + counts.item_count);
    tpk_parse_run_(run, &output); /* This cannot fail, since the first pass did not. */
    run->decoded = output.attrs;
    run->decoded_count = (uint32_t)output.attr_count;
    return TPK_OK;
}

static inline int tpk_attrs(tpk_file *file, const tpk_tensor *tensor, const tpk_attr **attrs,
                            size_t *count) {
    *attrs = NULL;
    *count = 0;
    TPK_TRY_(tpk_check_open_(file));
    tpk_attr_run_ *run = &file->state_->metadata;
    const char *name = NULL;
    if (tensor) {
        TPK_TRY_(tpk_check_tensor_(file, tensor));
        run = &file->state_->records[tensor->position_].attrs;
        name = tensor->name;
    }
    if (!run->decoded) TPK_TRY_(tpk_decode_attrs_(file, name, run));
    *attrs = run->decoded;
    *count = run->decoded_count;
    return TPK_OK;
}

static inline int tpk_compare_key_with_attr_(const void *key, const void *attr) {
    return strcmp((const char *)key, ((const tpk_attr *)attr)->key);
}

static inline int tpk_find_attr(tpk_file *file, const tpk_tensor *tensor, const char *key,
                                tpk_attr *attr) {
    memset(attr, 0, sizeof *attr);
    const tpk_attr *attrs;
    size_t count;
    TPK_TRY_(tpk_attrs(file, tensor, &attrs, &count));

    const void *found = NULL;
    if (count > 0) found = bsearch(key, attrs, count, sizeof *attrs, tpk_compare_key_with_attr_);
    if (!found) {
        char shown[TPK_SHOWN_SIZE_];
        const char *name = tensor ? tensor->name : NULL;
        return TPK_FAIL_(file, TPK_ERR_NOT_FOUND, name, "has no attribute '%s'",
                         tpk_printable_(shown, key));
    }
    *attr = *(const tpk_attr *)found;
    return TPK_OK;
}

/* ---- Stored bytes, block by block ------------------------------------------------------------ */

/* Rule 34: reads `size` bytes, which are the whole of a tensor's block `number` (from 0). */
static inline int tpk_fetch_block_(tpk_file *file, const tpk_record_ *record, uint64_t number,
                                   uint8_t *block, size_t size) {
    const tpk_state_ *state = file->state_;
    uint64_t block_size = state->header.block_size;
    TPK_TRY_(tpk_fetch_(file, record->offset + number * block_size, block, size));

    size_t entry = (size_t)(record->first_checksum + number);
    uint32_t expected = tpk_u32_(state->checksums + entry * TPK_CHECKSUM_SIZE_);
    if (tpk_crc_(state, block, size) == expected) return TPK_OK;
    return TPK_FAIL_(file, TPK_ERR_DAMAGED_TENSOR, record->name,
                     "is damaged (block %llu of %llu fails its checksum)", (tpk_llu_)(number + 1),
                     (tpk_llu_)tpk_ceil_div_(record->length, block_size));
}

/* What the blocks so far have shown about a tensor's values. */
typedef struct {
    int has_invalid_bool;
    int has_decreasing_end;
    uint64_t last_string_end;
} tpk_value_findings_;

/* Looks at the values in a block or a frame, which begins `start` bytes into the tensor. */
static inline void tpk_inspect_values_(const tpk_record_ *record, uint64_t start,
                                       const uint8_t *block, size_t size,
                                       tpk_value_findings_ *findings) {
    if (record->dtype == TPK_BOOL && tpk_bits_set_in_(block, size) > 1)
        findings->has_invalid_bool = 1;

    if (record->dtype == TPK_STRING && start < tpk_string_ends_size_(record)) {
        /* Blocks and frames start at multiples of 8, so no end is split between two. */
        size_t ends_size = tpk_min_(tpk_string_ends_size_(record) - start, size);
        for (size_t offset = 0; offset < ends_size; offset += TPK_STRING_END_SIZE_) {
            uint64_t end = tpk_u64_(block + offset);
            if (end < findings->last_string_end) findings->has_decreasing_end = 1;
            findings->last_string_end = end;
        }
    }
}

/* Rules 35 and 36, once every block has been inspected. */
static inline int tpk_check_values_(tpk_file *file, const tpk_record_ *record,
                                    const tpk_value_findings_ *findings) {
    if (findings->has_invalid_bool)
        return TPK_FAIL_(file, TPK_ERR_BAD_VALUE, record->name, "has a bool that is not 0 or 1");
    if (record->dtype == TPK_STRING) {
        uint64_t text_size = record->decoded_length - tpk_string_ends_size_(record);
        if (findings->has_decreasing_end || findings->last_string_end != text_size)
            return TPK_FAIL_(file, TPK_ERR_BAD_VALUE, record->name,
                             "has strings whose ends are invalid");
    }
    return TPK_OK;
}

typedef enum {
    TPK_KEEP_BLOCKS_,   /* The buffer has room for the whole tensor, and receives it. */
    TPK_DISCARD_BLOCKS_ /* The buffer has room for one block, and each block overwrites the last. */
} tpk_block_use_;

/* Rules 34 to 36: reads a tensor's stored bytes, and checks each block while it is in cache. */
static inline int tpk_read_blocks_(tpk_file *file, const tpk_record_ *record, uint8_t *buffer,
                                   tpk_block_use_ use) {
    uint64_t block_size = file->state_->header.block_size;
    uint64_t block_count = tpk_ceil_div_(record->length, block_size);
    int is_raw = record->encoding == TPK_RAW_; /* Encoded bytes are not values yet. */
    tpk_value_findings_ findings = {0, 0, 0};
    for (uint64_t number = 0; number < block_count; number++) {
        uint64_t start = number * block_size;
        size_t size = tpk_min_(record->length - start, block_size);
        uint8_t *block = use == TPK_KEEP_BLOCKS_ ? buffer + start : buffer;
        TPK_TRY_(tpk_fetch_block_(file, record, number, block, size));
        if (is_raw) tpk_inspect_values_(record, start, block, size, &findings);
    }
    return is_raw ? tpk_check_values_(file, record, &findings) : TPK_OK;
}

/* ---- Inflating a zlib stream ----------------------------------------------------------------- */
/* This follows RFC 1950 and RFC 1951. A function that returns int gives 0 if the stream is invalid,
 * unless it says otherwise. */

#define TPK_MAX_CODE_BITS_ 15u
#define TPK_QUICK_BITS_ 10u /* A code of up to this many bits is decoded by one look-up. */
#define TPK_LITERAL_SYMBOLS_ 288u /* Bytes, the end of a block, and the lengths of copies */
#define TPK_DISTANCE_SYMBOLS_ 32u
#define TPK_END_OF_BLOCK_ 256u
#define TPK_LAST_LENGTH_SYMBOL_ 285u
#define TPK_LAST_DISTANCE_SYMBOL_ 29u
#define TPK_NO_SYMBOL_ 0xFFFFu

/* The bits of a stream. Past its end they are zeros, and `overrun` counts the bytes of those. */
typedef struct {
    tpk_span_ rest;
    uint64_t held; /* The next bit is the lowest. */
    unsigned held_count;
    size_t overrun;
} tpk_bits_;

/* Makes sure that at least 32 bits are held, and gives them without using them up. */
static inline uint32_t tpk_peek_bits_(tpk_bits_ *bits) {
    if (bits->held_count >= 32) return (uint32_t)bits->held;
    tpk_span_ word;
    if (tpk_take_(&bits->rest, 4, &word)) {
        bits->held |= (uint64_t)tpk_u32_(word.bytes) << bits->held_count;
        bits->held_count += 32;
    }
    for (; bits->held_count < 32; bits->held_count += 8) {
        tpk_span_ byte;
        if (tpk_take_(&bits->rest, 1, &byte)) {
            bits->held |= (uint64_t)byte.bytes[0] << bits->held_count;
        } else {
            bits->overrun++;
        }
    }
    return (uint32_t)bits->held;
}

static inline void tpk_drop_bits_(tpk_bits_ *bits, unsigned count) {
    bits->held >>= count;
    bits->held_count -= count;
}

/* Takes a number of up to 16 bits. */
static inline unsigned tpk_take_bits_(tpk_bits_ *bits, unsigned count) {
    unsigned value = tpk_peek_bits_(bits) & ((1u << count) - 1);
    tpk_drop_bits_(bits, count);
    return value;
}

/* Skips to the next whole byte, from which `rest` then goes on. */
static inline int tpk_finish_byte_(tpk_bits_ *bits) {
    size_t unused = bits->held_count / 8;
    if (bits->overrun > unused) return 0;
    unused -= bits->overrun;
    bits->rest.bytes -= unused;
    bits->rest.size += unused;
    bits->held = 0;
    bits->held_count = 0;
    bits->overrun = 0;
    return 1;
}

/* A Huffman code. Codes of one length are consecutive numbers, in the order of their symbols. */
typedef struct {
    uint16_t counts[TPK_MAX_CODE_BITS_ + 1]; /* How many codes have each length */
    uint16_t symbols[TPK_LITERAL_SYMBOLS_];  /* In the order of their codes */
    struct {
        uint16_t symbol;
        uint16_t length;            /* 0 if the code is longer than TPK_QUICK_BITS_ */
    } quick[1u << TPK_QUICK_BITS_]; /* By the stream's next bits */
} tpk_huffman_;

static inline unsigned tpk_reverse_bits_(unsigned value, unsigned count) {
    unsigned reversed = 0;
    for (unsigned bit = 0; bit < count; bit++) reversed = (reversed << 1) | ((value >> bit) & 1);
    return reversed;
}

/* Builds a code from the length of each symbol's code, which is 0 for an unused symbol. */
static inline int tpk_build_huffman_(tpk_huffman_ *huffman, const uint8_t *lengths,
                                     unsigned symbol_count) {
    memset(huffman, 0, sizeof *huffman);
    for (unsigned symbol = 0; symbol < symbol_count; symbol++) huffman->counts[lengths[symbol]]++;

    unsigned next_code[TPK_MAX_CODE_BITS_ + 1] = {0};
    unsigned next_place[TPK_MAX_CODE_BITS_ + 1] = {0};
    unsigned code_end = 0; /* The first number after the codes so far, at the current length */
    unsigned used = 0;
    for (unsigned length = 1; length <= TPK_MAX_CODE_BITS_; length++) {
        next_code[length] = code_end << 1;
        next_place[length] = used;
        code_end = next_code[length] + huffman->counts[length];
        used += huffman->counts[length];
    }
    int is_complete = code_end == 1u << TPK_MAX_CODE_BITS_;
    int has_one_bit_or_none = used <= 1 && used == huffman->counts[1];
    if (!is_complete && !has_one_bit_or_none) return 0;

    for (unsigned symbol = 0; symbol < symbol_count; symbol++) {
        unsigned length = lengths[symbol];
        if (length == 0) continue;
        huffman->symbols[next_place[length]++] = (uint16_t)symbol;
        if (length > TPK_QUICK_BITS_) continue;
        /* A stream holds a code from its highest bit on, and any bits may follow it. */
        unsigned first = tpk_reverse_bits_(next_code[length]++, length);
        for (unsigned next = first; next < 1u << TPK_QUICK_BITS_; next += 1u << length) {
            huffman->quick[next].symbol = (uint16_t)symbol;
            huffman->quick[next].length = (uint16_t)length;
        }
    }
    return 1;
}

/* Gives the next symbol, or TPK_NO_SYMBOL_ if the next bits are not a code. */
static inline unsigned tpk_take_symbol_(tpk_bits_ *bits, const tpk_huffman_ *huffman) {
    uint32_t next = tpk_peek_bits_(bits);
    unsigned quick = next & ((1u << TPK_QUICK_BITS_) - 1);
    if (huffman->quick[quick].length > 0) {
        tpk_drop_bits_(bits, huffman->quick[quick].length);
        return huffman->quick[quick].symbol;
    }

    unsigned rank = 0; /* How far the bits so far lie past the first code of their length */
    unsigned shorter_codes = 0;
    for (unsigned length = 1; length <= TPK_MAX_CODE_BITS_; length++) {
        rank = (rank << 1) | ((next >> (length - 1)) & 1);
        if (rank < huffman->counts[length]) {
            tpk_drop_bits_(bits, length);
            return huffman->symbols[shorter_codes + rank];
        }
        rank -= huffman->counts[length];
        shorter_codes += huffman->counts[length];
    }
    return TPK_NO_SYMBOL_;
}

typedef struct {
    tpk_bits_ bits;
    uint8_t *out;
    size_t out_size;
    size_t written;
    tpk_huffman_ literals;
    tpk_huffman_ distances;
    int has_fixed_codes; /* So that a run of tiny fixed blocks builds them only once */
} tpk_inflater_;

static inline int tpk_inflate_stored_block_(tpk_inflater_ *inflater) {
    tpk_bits_ *bits = &inflater->bits;
    tpk_span_ head;
    tpk_span_ data;
    if (!tpk_finish_byte_(bits) || !tpk_take_(&bits->rest, 4, &head)) return 0;
    size_t size = tpk_u16_(head.bytes);
    if ((size ^ tpk_u16_(head.bytes + 2)) != 0xFFFF) return 0; /* The size, and its complement */
    if (size > inflater->out_size - inflater->written) return 0;
    if (!tpk_take_(&bits->rest, size, &data)) return 0;
    memcpy(inflater->out + inflater->written, data.bytes, size);
    inflater->written += size;
    return 1;
}

/* The lengths are those of RFC 1951, section 3.2.6. */
static inline void tpk_use_fixed_codes_(tpk_inflater_ *inflater) {
    if (inflater->has_fixed_codes) return;
    uint8_t lengths[TPK_LITERAL_SYMBOLS_];
    memset(lengths, 8, sizeof lengths);
    memset(lengths + 144, 9, 256 - 144);
    memset(lengths + 256, 7, 280 - 256);
    tpk_build_huffman_(&inflater->literals, lengths, TPK_LITERAL_SYMBOLS_);
    memset(lengths, 5, TPK_DISTANCE_SYMBOLS_);
    tpk_build_huffman_(&inflater->distances, lengths, TPK_DISTANCE_SYMBOLS_);
    inflater->has_fixed_codes = 1;
}

/* Reads `count` code lengths. Symbols up to 15 are lengths, and the three others are runs. */
static inline int tpk_take_code_lengths_(tpk_bits_ *bits, const tpk_huffman_ *huffman,
                                         uint8_t *lengths, unsigned count) {
    enum { REPEAT_LAST = 16, FEW_ZEROS = 17, MANY_ZEROS = 18 };
    unsigned done = 0;
    while (done < count) {
        unsigned symbol = tpk_take_symbol_(bits, huffman);
        uint8_t length = 0;
        unsigned run = 1;
        if (symbol <= TPK_MAX_CODE_BITS_) {
            length = (uint8_t)symbol;
        } else if (symbol == REPEAT_LAST && done > 0) {
            length = lengths[done - 1];
            run = 3 + tpk_take_bits_(bits, 2);
        } else if (symbol == FEW_ZEROS) {
            run = 3 + tpk_take_bits_(bits, 3);
        } else if (symbol == MANY_ZEROS) {
            run = 11 + tpk_take_bits_(bits, 7);
        } else {
            return 0;
        }
        if (run > count - done) return 0;
        memset(lengths + done, length, run);
        done += run;
    }
    return 1;
}

/* Reads the two codes with which a dynamic block starts (RFC 1951, section 3.2.7). */
static inline int tpk_take_dynamic_codes_(tpk_inflater_ *inflater) {
    static const uint8_t order[] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                    11, 4,  12, 3, 13, 2, 14, 1, 15};
    tpk_bits_ *bits = &inflater->bits;
    inflater->has_fixed_codes = 0;
    unsigned literal_count = 257 + tpk_take_bits_(bits, 5);
    unsigned distance_count = 1 + tpk_take_bits_(bits, 5);
    unsigned listed_count = 4 + tpk_take_bits_(bits, 4);
    if (literal_count > TPK_LAST_LENGTH_SYMBOL_ + 1) return 0;
    if (distance_count > TPK_LAST_DISTANCE_SYMBOL_ + 1) return 0;

    /* The lengths of the two codes are written in a third code, which borrows their room. */
    tpk_huffman_ *length_code = &inflater->literals;
    uint8_t lengths[TPK_LITERAL_SYMBOLS_ + TPK_DISTANCE_SYMBOLS_] = {0};
    for (unsigned i = 0; i < listed_count; i++)
        lengths[order[i]] = (uint8_t)tpk_take_bits_(bits, 3);
    if (!tpk_build_huffman_(length_code, lengths, sizeof order)) return 0;
    if (length_code->counts[0] >= sizeof order - 1) return 0; /* It has to be complete. */
    if (!tpk_take_code_lengths_(bits, length_code, lengths, literal_count + distance_count))
        return 0;

    return tpk_build_huffman_(&inflater->literals, lengths, literal_count) &&
           tpk_build_huffman_(&inflater->distances, lengths + literal_count, distance_count);
}

/* Gives the length or the distance of a copy, less its least value (RFC 1951, section 3.2.5).
 * `step` is the symbol's place among those of its kind. The first two groups of steps stand for
 * one number each, and each later group takes one more extra bit than the group before. */
static inline size_t tpk_take_copy_number_(tpk_bits_ *bits, unsigned step, unsigned group_size) {
    if (step < 2 * group_size) return step;
    unsigned extra_bits = step / group_size - 1;
    unsigned first = (group_size + step % group_size) << extra_bits;
    return first + tpk_take_bits_(bits, extra_bits);
}

/* Decodes the symbols of a fixed or a dynamic block. */
static inline int tpk_inflate_symbols_(tpk_inflater_ *inflater) {
    /* These are copies so that they stay in registers: a store to `out` could alias the fields. */
    tpk_bits_ bits = inflater->bits;
    uint8_t *out = inflater->out;
    size_t out_size = inflater->out_size;
    size_t written = inflater->written;
    for (;;) {
        unsigned symbol = tpk_take_symbol_(&bits, &inflater->literals);
        if (symbol < TPK_END_OF_BLOCK_) {
            if (written == out_size) return 0;
            out[written++] = (uint8_t)symbol;
            continue;
        }
        if (symbol == TPK_END_OF_BLOCK_) break;
        if (symbol > TPK_LAST_LENGTH_SYMBOL_) return 0;

        size_t length = 258; /* The last symbol breaks the pattern of the others. */
        if (symbol < TPK_LAST_LENGTH_SYMBOL_)
            length = 3 + tpk_take_copy_number_(&bits, symbol - (TPK_END_OF_BLOCK_ + 1), 4);
        symbol = tpk_take_symbol_(&bits, &inflater->distances);
        if (symbol > TPK_LAST_DISTANCE_SYMBOL_) return 0;
        size_t distance = 1 + tpk_take_copy_number_(&bits, symbol, 2);
        if (distance > written || length > out_size - written) return 0;

        if (distance == 1) {
            memset(out + written, out[written - 1], length);
        } else { /* The copy may overlap what it writes, so memcpy would not do. */
            for (size_t i = written; i < written + length; i++) out[i] = out[i - distance];
        }
        written += length;
    }
    inflater->bits = bits;
    inflater->written = written;
    return 1;
}

static inline int tpk_inflate_block_(tpk_inflater_ *inflater) {
    enum { STORED = 0, FIXED = 1, DYNAMIC = 2 };
    switch (tpk_take_bits_(&inflater->bits, 2)) {
    case STORED:
        return tpk_inflate_stored_block_(inflater);
    case FIXED:
        tpk_use_fixed_codes_(inflater);
        return tpk_inflate_symbols_(inflater);
    case DYNAMIC:
        return tpk_take_dynamic_codes_(inflater) && tpk_inflate_symbols_(inflater);
    default:
        return 0;
    }
}

static inline uint32_t tpk_adler_(const uint8_t *bytes, size_t size) {
    const uint32_t modulus = 65521;
    const size_t longest_run = 5552; /* The sums cannot overflow within this many bytes. */
    uint32_t low = 1;
    uint32_t high = 0;
    for (size_t start = 0; start < size; start += longest_run) {
        size_t stop = tpk_min_(start + longest_run, size);
        for (size_t i = start; i < stop; i++) {
            low += bytes[i];
            high += low;
        }
        low %= modulus;
        high %= modulus;
    }
    return (high << 16) | low;
}

/* Says whether two bytes announce deflate, a window of at most 32 KiB and no dictionary. */
static inline int tpk_is_zlib_header_(const uint8_t *head) {
    int is_deflate = (head[0] & 0x0F) == 8 && head[0] >> 4 <= 7;
    int has_dictionary = (head[1] & 0x20) != 0;
    return is_deflate && !has_dictionary && (head[0] * 256 + head[1]) % 31 == 0;
}

/* Rule 39: `stream` must be exactly one zlib stream, which gives exactly `out_size` bytes. */
static inline int tpk_inflate_(tpk_inflater_ *inflater, tpk_span_ stream, uint8_t *out,
                               size_t out_size) {
    tpk_span_ head;
    if (!tpk_take_(&stream, 2, &head) || !tpk_is_zlib_header_(head.bytes)) return 0;
    tpk_bits_ at_start = {stream, 0, 0, 0};
    inflater->bits = at_start;
    inflater->out = out;
    inflater->out_size = out_size;
    inflater->written = 0;

    /* The zeros past a stream's end make an invalid stored block, so this loop always ends. */
    unsigned is_last_block = 0;
    while (!is_last_block) {
        is_last_block = tpk_take_bits_(&inflater->bits, 1);
        if (!tpk_inflate_block_(inflater)) return 0;
    }
    if (inflater->written != out_size || !tpk_finish_byte_(&inflater->bits)) return 0;

    tpk_span_ tail = inflater->bits.rest;
    if (tail.size != sizeof(uint32_t)) return 0;
    uint32_t adler = 0; /* It is big-endian. */
    for (size_t i = 0; i < tail.size; i++) adler = (adler << 8) | tail.bytes[i];
    return adler == tpk_adler_(out, out_size);
}

/* ---- Compressed bytes, frame by frame -------------------------------------------------------- */

/* Goes through a compressed tensor from its start. */
typedef struct {
    const tpk_record_ *record;
    uint64_t next_block;
    tpk_span_ unused; /* What is left of the last block that was fetched */
    uint8_t *block;   /* Room for one block */
    uint8_t *stream;  /* This and the next two are each room for one frame. */
    uint8_t *plane;
    uint8_t *discarded;
    tpk_inflater_ inflater;
} tpk_frame_reader_;

/* Copies the tensor's next `size` stored bytes to `out`, from blocks that have been checked. */
static inline int tpk_next_stored_(tpk_file *file, tpk_frame_reader_ *reader, uint8_t *out,
                                   size_t size) {
    uint64_t block_size = file->state_->header.block_size;
    while (size > 0) {
        if (reader->unused.size == 0) {
            uint64_t number = reader->next_block++;
            size_t length = tpk_min_(reader->record->length - number * block_size, block_size);
            TPK_TRY_(tpk_fetch_block_(file, reader->record, number, reader->block, length));
            reader->unused.bytes = reader->block;
            reader->unused.size = length;
        }
        size_t part = tpk_min_(size, reader->unused.size);
        memcpy(out, reader->unused.bytes, part);
        reader->unused.bytes += part;
        reader->unused.size -= part;
        out += part;
        size -= part;
    }
    return TPK_OK;
}

/* Decodes the next frame, which `frame` describes, to `out`. */
static inline int tpk_next_frame_(tpk_file *file, tpk_frame_reader_ *reader,
                                  const tpk_frame_ *frame, uint8_t *out) {
    size_t plane_count = frame->plane_count;
    size_t plane_length = frame->length / plane_count;
    uint8_t *plane = plane_count == 1 ? out : reader->plane;
    for (size_t number = 0; number < plane_count; number++) {
        size_t size = frame->stored_sizes[number];
        if (size == plane_length) {
            TPK_TRY_(tpk_next_stored_(file, reader, plane, size));
        } else {
            TPK_TRY_(tpk_next_stored_(file, reader, reader->stream, size));
            tpk_span_ stream = {reader->stream, size};
            if (!tpk_inflate_(&reader->inflater, stream, plane, plane_length))
                return TPK_FAIL_(file, TPK_ERR_BAD_STREAM, reader->record->name,
                                 "has an invalid zlib stream");
        }
        if (plane_count == 1) break;
        for (size_t i = 0; i < plane_length; i++) out[i * plane_count + number] = plane[i];
    }
    return TPK_OK;
}

static inline int tpk_decode_frames_(tpk_file *file, tpk_frame_reader_ *reader, uint8_t *values) {
    const tpk_record_ *record = reader->record;
    size_t frame_size = tpk_frame_size_(record->frame_table);
    uint64_t frame_count = tpk_ceil_div_(record->decoded_length, frame_size);
    tpk_value_findings_ findings = {0, 0, 0};
    for (uint64_t number = 0; number < frame_count; number++) {
        tpk_frame_ frame = tpk_frame_at_(record->frame_table, tpk_word_size_(record), number);
        uint64_t start = number * frame_size;
        uint8_t *out = values ? values + start : reader->discarded;
        TPK_TRY_(tpk_next_frame_(file, reader, &frame, out));
        tpk_inspect_values_(record, start, out, frame.length, &findings);
    }
    return tpk_check_values_(file, record, &findings);
}

/* Rules 34, 39, 35 and 36: decodes a tensor whose frame table is valid. If `values` is NULL, the
 * tensor is only checked. */
static inline int tpk_read_frames_(tpk_file *file, const tpk_record_ *record, uint8_t *values) {
    size_t block_room = tpk_min_(record->length, file->state_->header.block_size);
    size_t frame_room = tpk_min_(record->decoded_length, tpk_frame_size_(record->frame_table));
    tpk_frame_reader_ *reader = (tpk_frame_reader_ *)tpk_allocate_(sizeof *reader);
    if (!reader) return tpk_fail_out_of_memory_(file);
    reader->record = record;
    reader->block = (uint8_t *)tpk_allocate_(block_room);
    reader->stream = (uint8_t *)tpk_allocate_(frame_room);
    reader->plane = (uint8_t *)tpk_allocate_(frame_room);
    reader->discarded = (uint8_t *)tpk_allocate_(values ? 0 : frame_room);

    int has_memory = reader->block && reader->stream && reader->plane && reader->discarded;
    int code = TPK_OK;
    if (has_memory) {
        code = tpk_decode_frames_(file, reader, values);
    } else {
        code = tpk_fail_out_of_memory_(file);
    }
    free(reader->block);
    free(reader->stream);
    free(reader->plane);
    free(reader->discarded);
    free(reader);
    return code;
}

/* ---- From column-major to row-major ---------------------------------------------------------- */

/* A walk visits a column-major tensor's elements in row-major order. It leaves out axes of size 1,
 * which affect neither order. Positions and strides count elements. */
typedef struct {
    int rank;
    uint64_t position; /* Where the current element is stored */
    uint64_t dims[TPK_MAX_RANK];
    uint64_t strides[TPK_MAX_RANK];
    uint64_t indices[TPK_MAX_RANK];
} tpk_walk_;

static inline void tpk_start_walk_(tpk_walk_ *walk, const tpk_record_ *record) {
    memset(walk, 0, sizeof *walk);
    uint64_t stride = 1;
    for (int axis = 0; axis < record->rank; axis++) {
        uint64_t dim = tpk_dim_(record, axis);
        if (dim == 1) continue;
        walk->dims[walk->rank] = dim;
        walk->strides[walk->rank] = stride;
        walk->rank++;
        stride *= dim;
    }
}

/* Gives the current element's position, and moves on. After the last element, the walk restarts. */
static inline uint64_t tpk_next_position_(tpk_walk_ *walk) {
    uint64_t current = walk->position;
    for (int axis = walk->rank - 1; axis >= 0; axis--) {
        walk->indices[axis]++;
        walk->position += walk->strides[axis];
        if (walk->indices[axis] < walk->dims[axis]) break;
        /* This axis is finished: rewind it, and carry into the axis before. */
        walk->indices[axis] = 0;
        walk->position -= walk->strides[axis] * walk->dims[axis];
    }
    return current;
}

/* Copies one element. With a constant size, memcpy compiles to one move instead of a call. */
static inline void tpk_copy_element_(uint8_t *to, const uint8_t *from, size_t size) {
    switch (size) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    case 8: memcpy(to, from, 8); break;
    default: memcpy(to, from, size); break;
    }
}

/* Reorders elements of whole bytes. The last axis gives the columns, and the walk covers the other
 * axes as rows. Taking 16 columns at a time uses up each cache line before it is evicted. */
static inline void tpk_reorder_bytes_(tpk_walk_ *walk, size_t element_size, const uint8_t *stored,
                                      uint8_t *out) {
    const size_t strip_width = 16;
    walk->rank--;
    size_t columns = (size_t)walk->dims[walk->rank];
    size_t rows = (size_t)walk->strides[walk->rank];
    size_t column_size = rows * element_size;
    for (size_t strip_start = 0; strip_start < columns; strip_start += strip_width) {
        size_t strip_end = tpk_min_(strip_start + strip_width, columns);
        for (size_t row = 0; row < rows; row++) {
            const uint8_t *from = stored + (size_t)tpk_next_position_(walk) * element_size;
            uint8_t *to = out + row * columns * element_size;
            for (size_t column = strip_start; column < strip_end; column++)
                tpk_copy_element_(to + column * element_size, from + column * column_size,
                                  element_size);
        }
    }
}

/* Reorders elements of 2, 4 or 6 bits. They move in pairs of bits, which never span two bytes. */
static inline void tpk_reorder_packed_(tpk_walk_ *walk, const tpk_record_ *record,
                                       const uint8_t *stored, uint8_t *out) {
    unsigned bits = tpk_type_of_(record->dtype).bits;
    memset(out, 0, (size_t)record->decoded_length);
    for (uint64_t i = 0; i < record->element_count; i++) {
        uint64_t from_bit = tpk_next_position_(walk) * bits;
        uint64_t to_bit = i * bits;
        for (unsigned moved = 0; moved < bits; moved += 2) {
            int pair = (stored[from_bit / 8] >> (from_bit % 8)) & 3;
            out[to_bit / 8] = (uint8_t)(out[to_bit / 8] | (pair << (to_bit % 8)));
            from_bit += 2;
            to_bit += 2;
        }
    }
}

static inline uint64_t tpk_string_end_(const uint8_t *stored, uint64_t position) {
    return tpk_u64_(stored + position * TPK_STRING_END_SIZE_);
}

/* Reorders strings, and writes their new ends in the stored, little-endian form. */
static inline void tpk_reorder_strings_(tpk_walk_ *walk, const tpk_record_ *record,
                                        const uint8_t *stored, uint8_t *out) {
    const uint8_t *stored_text = stored + tpk_string_ends_size_(record);
    uint8_t *out_text = out + tpk_string_ends_size_(record);
    uint64_t written = 0;
    for (uint64_t i = 0; i < record->element_count; i++) {
        uint64_t position = tpk_next_position_(walk);
        uint64_t start = position == 0 ? 0 : tpk_string_end_(stored, position - 1);
        uint64_t size = tpk_string_end_(stored, position) - start;
        memcpy(out_text + written, stored_text + start, (size_t)size);
        written += size;
        tpk_put_u64_(out + i * TPK_STRING_END_SIZE_, written);
    }
}

static inline void tpk_reorder_(tpk_walk_ *walk, const tpk_record_ *record, const uint8_t *stored,
                                uint8_t *out) {
    unsigned bits = tpk_type_of_(record->dtype).bits;
    if (record->dtype == TPK_STRING) {
        tpk_reorder_strings_(walk, record, stored, out);
    } else if (bits < 8) {
        tpk_reorder_packed_(walk, record, stored, out);
    } else {
        tpk_reorder_bytes_(walk, bits / 8, stored, out);
    }
}

/* ---- Reading --------------------------------------------------------------------------------- */

/* Reads a tensor's elements in their stored orders. */
static inline int tpk_read_decoded_(tpk_file *file, const tpk_record_ *record, uint8_t *out) {
    if (record->encoding == TPK_COMPRESSED_) return tpk_read_frames_(file, record, out);
    return tpk_read_blocks_(file, record, out, TPK_KEEP_BLOCKS_);
}

/* Reads a tensor's elements in row-major order, still in their stored byte order. */
static inline int tpk_read_row_major_(tpk_file *file, const tpk_record_ *record, uint8_t *out) {
    tpk_walk_ walk;
    tpk_start_walk_(&walk, record);
    /* With at most one axis longer than 1, the two orders are the same. */
    if (record->memory_order == TPK_ROW_MAJOR_ || walk.rank <= 1)
        return tpk_read_decoded_(file, record, out);

    uint8_t *stored = (uint8_t *)tpk_allocate_(record->decoded_length);
    if (!stored) return tpk_fail_out_of_memory_(file);
    int code = tpk_read_decoded_(file, record, stored);
    if (code == TPK_OK) tpk_reorder_(&walk, record, stored, out);
    free(stored);
    return code;
}

/* Reverses the bytes of each number of `width` bytes. */
static inline void tpk_swap_bytes_(uint8_t *bytes, size_t size, size_t width) {
    for (size_t start = 0; start < size; start += width) {
        uint8_t *low = bytes + start;
        uint8_t *high = low + width - 1;
        while (low < high) {
            uint8_t byte = *low;
            *low++ = *high;
            *high-- = byte;
        }
    }
}

static inline void tpk_to_host_byte_order_(const tpk_record_ *record, uint8_t *values) {
    int host_order = tpk_host_is_big_endian_() ? TPK_BIG_ENDIAN_ : TPK_LITTLE_ENDIAN_;
    if (record->dtype == TPK_STRING) {
        /* The ends are little-endian, whatever the record says. */
        if (host_order != TPK_LITTLE_ENDIAN_)
            tpk_swap_bytes_(values, (size_t)tpk_string_ends_size_(record), TPK_STRING_END_SIZE_);
        return;
    }
    size_t width = tpk_word_size_(record);
    if (width > 1 && record->byte_order != host_order)
        tpk_swap_bytes_(values, (size_t)record->decoded_length, width);
}

/* A packed type may leave bits of its last byte unused, and a file may have anything in them. */
static inline void tpk_clear_spare_bits_(const tpk_record_ *record, uint8_t *values) {
    uint64_t total_bits = record->element_count * tpk_type_of_(record->dtype).bits;
    unsigned used_bits = (unsigned)(total_bits % 8);
    if (used_bits > 0) values[record->decoded_length - 1] &= (uint8_t)((1u << used_bits) - 1);
}

/* Rules 32, 33 and 38. */
static inline int tpk_check_decodable_(tpk_file *file, const tpk_record_ *record) {
    if (record->encoding != TPK_RAW_ && record->encoding != TPK_COMPRESSED_)
        return TPK_FAIL_(file, TPK_ERR_UNSUPPORTED_ENCODING, record->name,
                         "has encoding %d, which this reader does not know", record->encoding);
    if (!tpk_is_known_type_(record))
        return TPK_FAIL_(file, TPK_ERR_UNSUPPORTED_DTYPE, record->name,
                         "has element type %d, which this reader does not know", record->dtype);
    return tpk_check_frame_table_(file, record);
}

static inline int tpk_read(tpk_file *file, const tpk_tensor *tensor, void *buffer, size_t size) {
    TPK_TRY_(tpk_check_tensor_(file, tensor));
    const tpk_record_ *record = &file->state_->records[tensor->position_];
    TPK_TRY_(tpk_check_decodable_(file, record));
    if (record->decoded_length == 0) return TPK_OK;

    if (!buffer || size < record->decoded_length) {
        size_t given = buffer ? size : 0;
        return TPK_FAIL_WITH_ADVICE_(file, TPK_ERR_LIMIT, "Allocate tensor.nbytes bytes",
                                     record->name, "needs a buffer of %llu bytes, not %llu",
                                     (tpk_llu_)record->decoded_length, (tpk_llu_)given);
    }

    uint8_t *values = (uint8_t *)buffer;
    int code = tpk_read_row_major_(file, record, values);
    if (code) {
        memset(values, 0, (size_t)record->decoded_length);
        return code;
    }
    tpk_clear_spare_bits_(record, values);
    tpk_to_host_byte_order_(record, values);
    return TPK_OK;
}

/* ---- Reading values as float or double ------------------------------------------------------- */

/* Where a small float has its NaNs and infinities (section 4). */
typedef enum { TPK_IEEE_, TPK_FN_, TPK_FNUZ_, TPK_POWER_, TPK_FINITE_ } tpk_specials_;

typedef struct {
    unsigned exponent_bits; /* 0 if the type is no small float */
    unsigned mantissa_bits;
    int bias;
    tpk_specials_ specials;
} tpk_small_float_;

static inline tpk_small_float_ tpk_small_float_of_(unsigned dtype) {
    static const struct {
        unsigned dtype;
        tpk_small_float_ form;
    } table[] = {{TPK_FLOAT16, {5, 10, 15, TPK_IEEE_}},
                 {TPK_BFLOAT16, {8, 7, 127, TPK_IEEE_}},
                 {TPK_FLOAT8_E4M3FN, {4, 3, 7, TPK_FN_}},
                 {TPK_FLOAT8_E4M3FNUZ, {4, 3, 8, TPK_FNUZ_}},
                 {TPK_FLOAT8_E5M2, {5, 2, 15, TPK_IEEE_}},
                 {TPK_FLOAT8_E5M2FNUZ, {5, 2, 16, TPK_FNUZ_}},
                 {TPK_FLOAT8_E8M0FNU, {8, 0, 127, TPK_POWER_}},
                 {TPK_FLOAT4_E2M1FN, {2, 1, 1, TPK_FINITE_}},
                 {TPK_FLOAT6_E2M3FN, {2, 3, 1, TPK_FINITE_}},
                 {TPK_FLOAT6_E3M2FN, {3, 2, 3, TPK_FINITE_}}};
    for (size_t i = 0; i < sizeof table / sizeof *table; i++) {
        if (table[i].dtype == dtype) return table[i].form;
    }
    tpk_small_float_ none = {0, 0, 0, TPK_FINITE_};
    return none;
}

/* A double's fields. Building one from them needs no maths library. */
#define TPK_DOUBLE_MANTISSA_BITS_ 52u
#define TPK_DOUBLE_BIAS_ 1023
#define TPK_DOUBLE_INFINITY_ (UINT64_C(0x7FF) << TPK_DOUBLE_MANTISSA_BITS_)
#define TPK_DOUBLE_NAN_ (UINT64_C(0xFFF) << (TPK_DOUBLE_MANTISSA_BITS_ - 1))

static inline double tpk_double_of_bits_(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline double tpk_small_float_value_(tpk_small_float_ form, unsigned pattern) {
    unsigned top_mantissa = (1u << form.mantissa_bits) - 1;
    unsigned top_exponent = (1u << form.exponent_bits) - 1;
    unsigned mantissa = pattern & top_mantissa;
    unsigned exponent = (pattern >> form.mantissa_bits) & top_exponent;
    uint64_t sign = (uint64_t)(pattern >> (form.mantissa_bits + form.exponent_bits)) << 63;

    if (exponent == top_exponent) {
        if (form.specials == TPK_IEEE_ && mantissa == 0)
            return tpk_double_of_bits_(sign | TPK_DOUBLE_INFINITY_);
        if (form.specials == TPK_IEEE_ || form.specials == TPK_POWER_ ||
            (form.specials == TPK_FN_ && mantissa == top_mantissa))
            return tpk_double_of_bits_(sign | TPK_DOUBLE_NAN_);
    }
    if (exponent == 0 && form.specials != TPK_POWER_) { /* Zero, or a subnormal number */
        if (form.specials == TPK_FNUZ_ && mantissa == 0 && sign)
            return tpk_double_of_bits_(TPK_DOUBLE_NAN_);
        uint64_t least = (uint64_t)(TPK_DOUBLE_BIAS_ + 1 - form.bias - (int)form.mantissa_bits);
        return mantissa * tpk_double_of_bits_(sign | least << TPK_DOUBLE_MANTISSA_BITS_);
    }
    uint64_t power = (uint64_t)(TPK_DOUBLE_BIAS_ + (int)exponent - form.bias);
    return tpk_double_of_bits_(sign | power << TPK_DOUBLE_MANTISSA_BITS_ |
                               (uint64_t)mantissa << (TPK_DOUBLE_MANTISSA_BITS_ -
                                                      form.mantissa_bits));
}

/* The bits of one element of 16 bits or fewer, in what tpk_read gives. */
static inline unsigned tpk_pattern_at_(const uint8_t *values, unsigned bits, size_t position) {
    if (bits == 16) {
        uint16_t word;
        memcpy(&word, values + 2 * position, sizeof word);
        return word;
    }
    uint64_t first_bit = (uint64_t)position * bits;
    const uint8_t *byte = values + (size_t)(first_bit / 8);
    unsigned shift = (unsigned)(first_bit % 8);
    unsigned pattern = (unsigned)byte[0] >> shift;
    if (shift + bits > 8) pattern |= (unsigned)byte[1] << (8 - shift);
    return pattern & ((1u << bits) - 1);
}

/* The value of one element of 16 bits or fewer. A float holds each of them exactly. */
static inline double tpk_pattern_value_(unsigned dtype, unsigned pattern) {
    tpk_small_float_ form = tpk_small_float_of_(dtype);
    if (form.exponent_bits > 0) return tpk_small_float_value_(form, pattern);

    int is_signed = dtype == TPK_INT2 || dtype == TPK_INT4 || dtype == TPK_INT8 ||
                    dtype == TPK_INT16;
    unsigned top_bit = is_signed ? pattern & (1u << (tpk_type_of_(dtype).bits - 1)) : 0;
    return (double)pattern - 2.0 * top_bit;
}

/* The result is floats or doubles, as `width` says. */
static inline void tpk_put_real_(uint8_t *result, size_t width, size_t position, double value) {
    float narrow = (float)value;
    if (width == sizeof narrow) {
        memcpy(result + position * sizeof narrow, &narrow, sizeof narrow);
    } else {
        memcpy(result + position * sizeof value, &value, sizeof value);
    }
}

/* Widens elements of 16 bits or fewer where they lie. The last goes first, so none is overwritten
 * before its turn. With more elements than patterns, a table of all the patterns is quicker. */
static inline void tpk_widen_patterns_(unsigned dtype, uint8_t *values, size_t count,
                                       size_t width) {
    unsigned bits = tpk_type_of_(dtype).bits;
    size_t pattern_count = (size_t)1 << bits;
    float *table = count > pattern_count ? (float *)malloc(pattern_count * sizeof *table) : NULL;
    for (size_t pattern = 0; table && pattern < pattern_count; pattern++)
        table[pattern] = (float)tpk_pattern_value_(dtype, (unsigned)pattern);

    for (size_t position = count; position-- > 0;) {
        unsigned pattern = tpk_pattern_at_(values, bits, position);
        double value = table ? (double)table[pattern] : tpk_pattern_value_(dtype, pattern);
        tpk_put_real_(values, width, position, value);
    }
    free(table);
}

/* Whether an integer of this magnitude has at most `digits` binary digits between its zeros. */
static inline int tpk_has_few_digits_(uint64_t magnitude, int digits) {
    uint64_t lowest_bit = magnitude & (0 - magnitude);
    return magnitude >> digits < lowest_bit || magnitude == 0;
}

/* Gives one element of 32 or 64 bits, and says whether a real of `width` bytes can stand for it:
 * an integer must stay exact, and a finite float must stay finite. */
static inline int tpk_wide_value_(unsigned dtype, const uint8_t *values, size_t position,
                                  size_t width, double *value) {
    union {
        float float32;
        int32_t int32;
        uint32_t uint32;
        int64_t int64;
        uint64_t uint64;
        double float64;
    } element;
    const int is_long = dtype == TPK_INT64 || dtype == TPK_UINT64 || dtype == TPK_FLOAT64;
    if (is_long) {
        memcpy(&element, values + 8 * position, 8);
    } else {
        memcpy(&element, values + 4 * position, 4);
    }

    if (dtype == TPK_FLOAT32) {
        *value = (double)element.float32;
        return 1;
    }
    if (dtype == TPK_FLOAT64) {
        const double first_to_overflow = 340282356779733661637539395458142568448.0;
        *value = element.float64;
        double magnitude = *value < 0 ? -*value : *value;
        return !(magnitude >= first_to_overflow && magnitude <= DBL_MAX);
    }
    uint64_t magnitude = is_long ? element.uint64 : element.uint32;
    int64_t integer = is_long ? element.int64 : element.int32;
    int is_negative = integer < 0 && (dtype == TPK_INT32 || dtype == TPK_INT64);
    if (is_negative) magnitude = 0 - (uint64_t)integer;
    *value = is_negative ? -(double)magnitude : (double)magnitude;
    return tpk_has_few_digits_(magnitude, width == sizeof(float) ? FLT_MANT_DIG : DBL_MANT_DIG);
}

/* Converts elements of 32 or 64 bits, from the last to the first. `result` may be `values`, unless
 * its elements are narrower. */
static inline int tpk_convert_wide_(tpk_file *file, const tpk_record_ *record,
                                    const uint8_t *values, uint8_t *result, size_t width) {
    for (size_t position = (size_t)record->element_count; position-- > 0;) {
        double value;
        if (!tpk_wide_value_(record->dtype, values, position, width, &value))
            return TPK_FAIL_WITH_ADVICE_(file, TPK_ERR_CANNOT_REPRESENT,
                                         "Read it as a wider type, or as it is with tpk_read",
                                         record->name, "has a value that a %s cannot hold",
                                         width == sizeof(float) ? "float" : "double");
        tpk_put_real_(result, width, position, value);
    }
    return TPK_OK;
}

/* As tpk_read_reals_, once the tensor and the buffer are known to be fit. */
static inline int tpk_read_and_convert_(tpk_file *file, const tpk_tensor *tensor, uint8_t *result,
                                        size_t width) {
    const tpk_record_ *record = &file->state_->records[tensor->position_];
    unsigned bits = tpk_type_of_(record->dtype).bits;
    int is_narrowed = bits > 8 * width;
    uint8_t *values = is_narrowed ? (uint8_t *)tpk_allocate_(record->decoded_length) : result;
    if (!values) return tpk_fail_out_of_memory_(file);

    int code = tpk_read(file, tensor, values, (size_t)record->decoded_length);
    unsigned own_dtype = width == sizeof(float) ? TPK_FLOAT32 : TPK_FLOAT64;
    if (code == TPK_OK && bits <= 16) {
        tpk_widen_patterns_(record->dtype, values, (size_t)record->element_count, width);
    } else if (code == TPK_OK && record->dtype != own_dtype) {
        code = tpk_convert_wide_(file, record, values, result, width);
    }
    if (is_narrowed) free(values);
    return code;
}

/* `buffer` has room for `count` floats or doubles, which are `width` bytes each. */
static inline int tpk_read_reals_(tpk_file *file, const tpk_tensor *tensor, void *buffer,
                                  size_t count, size_t width) {
    TPK_TRY_(tpk_check_tensor_(file, tensor));
    const tpk_record_ *record = &file->state_->records[tensor->position_];
    TPK_TRY_(tpk_check_decodable_(file, record));
    if (record->dtype == TPK_STRING || record->dtype == TPK_COMPLEX64 ||
        record->dtype == TPK_COMPLEX128)
        return TPK_FAIL_WITH_ADVICE_(file, TPK_ERR_CANNOT_REPRESENT, "Read it with tpk_read",
                                     record->name, "is %s, which is no real number",
                                     tpk_type_of_(record->dtype).name);
    if (record->element_count == 0) return TPK_OK;

    if (!buffer || count < record->element_count) {
        size_t given = buffer ? count : 0;
        return TPK_FAIL_WITH_ADVICE_(file, TPK_ERR_LIMIT, "Allocate tensor.count elements",
                                     record->name, "needs a buffer of %llu elements, not %llu",
                                     (tpk_llu_)record->element_count, (tpk_llu_)given);
    }
    int code = tpk_read_and_convert_(file, tensor, (uint8_t *)buffer, width);
    if (code) memset(buffer, 0, (size_t)record->element_count * width);
    return code;
}

static inline int tpk_read_floats(tpk_file *file, const tpk_tensor *tensor, float *buffer,
                                  size_t count) {
    return tpk_read_reals_(file, tensor, buffer, count, sizeof *buffer);
}

static inline int tpk_read_doubles(tpk_file *file, const tpk_tensor *tensor, double *buffer,
                                   size_t count) {
    return tpk_read_reals_(file, tensor, buffer, count, sizeof *buffer);
}

/* ---- Verifying ------------------------------------------------------------------------------- */
/* Here `block` is room for one block. */

/* Rules 34 to 36 for every tensor. Damage (rule 34) to any tensor must be reported before a bad
 * value (rules 35 and 36), so a bad value does not end the search. */
static inline int tpk_verify_tensors_(tpk_file *file, uint8_t *block) {
    const tpk_state_ *state = file->state_;
    int has_bad_value = 0;
    for (size_t i = 0; i < state->header.tensor_count; i++) {
        const tpk_record_ *record = &state->records[i];
        if (record->tied_to) continue;
        int code = tpk_read_blocks_(file, record, block, TPK_DISCARD_BLOCKS_);
        if (code == TPK_ERR_BAD_VALUE) {
            has_bad_value = 1;
        } else if (code) {
            return code;
        }
    }
    return has_bad_value ? TPK_ERR_BAD_VALUE : TPK_OK;
}

/* Checks that the bytes from `start` up to, and not including, `stop` are zero. */
static inline int tpk_verify_gap_(tpk_file *file, uint64_t start, uint64_t stop, uint8_t *block) {
    uint64_t block_size = file->state_->header.block_size;
    for (uint64_t offset = start; offset < stop; offset += block_size) {
        size_t size = tpk_min_(stop - offset, block_size);
        TPK_TRY_(tpk_fetch_(file, offset, block, size));
        if (tpk_bits_set_in_(block, size) != 0)
            return TPK_FAIL_(file, TPK_ERR_BAD_PADDING, NULL,
                             "has damaged padding between bytes %llu and %llu. The tensors "
                             "themselves are intact",
                             (tpk_llu_)offset, (tpk_llu_)(offset + size - 1));
    }
    return TPK_OK;
}

/* Rule 37. */
static inline int tpk_verify_padding_(tpk_file *file, uint8_t *block) {
    const tpk_state_ *state = file->state_;
    uint64_t gap_start = tpk_index_end_(state);
    for (size_t i = 0; i < state->header.tensor_count; i++) {
        const tpk_record_ *record = &state->records[i];
        if (record->tied_to || record->length == 0) continue;
        TPK_TRY_(tpk_verify_gap_(file, gap_start, record->offset, block));
        gap_start = record->offset + record->length;
    }
    return tpk_verify_gap_(file, gap_start, state->actual_size, block);
}

/* Rule 38 for every compressed tensor, and then the rules on each one's streams and values. */
static inline int tpk_verify_compressed_(tpk_file *file) {
    const tpk_record_ *records = file->state_->records;
    size_t count = file->state_->header.tensor_count;
    for (size_t i = 0; i < count; i++) TPK_TRY_(tpk_check_frame_table_(file, &records[i]));
    for (size_t i = 0; i < count; i++) {
        if (records[i].frame_table && !records[i].tied_to)
            TPK_TRY_(tpk_read_frames_(file, &records[i], NULL));
    }
    return TPK_OK;
}

static inline int tpk_verify(tpk_file *file) {
    TPK_TRY_(tpk_check_open_(file));
    const tpk_state_ *state = file->state_;
    const tpk_record_ *records = state->records;
    size_t count = state->header.tensor_count;
    for (size_t i = 0; i < count; i++) TPK_TRY_(tpk_check_unique_name_(file, &records[i]));

    tpk_attr_output_ counts;
    for (size_t i = 0; i < count; i++)
        TPK_TRY_(tpk_check_attrs_(file, records[i].name, &records[i].attrs, &counts));
    TPK_TRY_(tpk_check_attrs_(file, NULL, &state->metadata, &counts));

    size_t block_size = tpk_min_(state->actual_size, state->header.block_size);
    uint8_t *block = (uint8_t *)tpk_allocate_(block_size);
    if (!block) return tpk_fail_out_of_memory_(file);
    int code = tpk_verify_tensors_(file, block);
    if (code == TPK_OK) code = tpk_verify_padding_(file, block);
    free(block);
    if (code == TPK_OK) code = tpk_verify_compressed_(file);
    return code;
}

#ifdef _MSC_VER
#pragma warning(pop)
#endif

#endif /* TPK_H */
