/* Reads every tensor of a file as floats or as doubles. Prints a line for each: the code, and the
 * bits of every element of the buffer. */
#include "tpk.h"

static int print_tensor(tpk_file *file, size_t position, int as_floats, size_t missing) {
    tpk_tensor tensor;
    if (tpk_at(file, position, &tensor)) return 1;
    size_t count = (size_t)tensor.count - missing;
    /* The buffer has no byte to spare, so that ASan sees any step outside it. */
    size_t size = count * (as_floats ? sizeof(float) : sizeof(double));
    void *buffer = malloc(size);
    if (size > 0) memset(buffer, 0xAA, size);
    int code = as_floats ? tpk_read_floats(file, &tensor, (float *)buffer, count)
                         : tpk_read_doubles(file, &tensor, (double *)buffer, count);
    printf("%s", tpk_code_name(code));
    for (size_t i = 0; i < count; i++) {
        uint32_t narrow = 0;
        uint64_t wide = 0;
        if (as_floats) memcpy(&narrow, (float *)buffer + i, sizeof narrow);
        if (!as_floats) memcpy(&wide, (double *)buffer + i, sizeof wide);
        printf(" %llu", (unsigned long long)(wide | narrow));
    }
    printf("\n");
    free(buffer);
    return 0;
}

/* The arguments are the file, "float32" or "float64", and how many elements each buffer lacks. */
int main(int argc, char **argv) {
    tpk_file file;
    if (argc != 4 || tpk_open(&file, argv[1])) return 1;
    int failed = 0;
    for (size_t position = 0; position < file.tensor_count; position++)
        failed |= print_tensor(&file, position, strcmp(argv[2], "float32") == 0,
                               (size_t)atoi(argv[3]));
    tpk_close(&file);
    return failed;
}
