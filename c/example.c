/* Lists the tensors of a file, and adds up the values of the named tensor. */
#include "tpk.h"

/* Prints a line such as "fc.weight: float32 [2, 3]". */
static void print_description(const tpk_tensor *tensor) {
    printf("%s: %s [", tensor->name, tensor->dtype_name);
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (axis > 0) printf(", ");
        printf("%llu", (unsigned long long)tensor->shape[axis]);
    }
    printf("]\n");
}

static int list_tensors(tpk_file *file) {
    for (size_t position = 0; position < file->tensor_count; position++) {
        tpk_tensor tensor;
        int code = tpk_at(file, position, &tensor);
        if (code != TPK_OK) return code;
        print_description(&tensor);
    }
    return TPK_OK;
}

static int print_sum(tpk_file *file, const char *name) {
    tpk_tensor tensor;
    int code = tpk_find(file, name, &tensor);
    if (code != TPK_OK) return code;

    /* If calloc fails, tpk_read_doubles refuses the null buffer and explains why. */
    size_t count = (size_t)tensor.count;
    double *values = (double *)calloc(count, sizeof *values);
    code = tpk_read_doubles(file, &tensor, values, count);
    if (code == TPK_OK) {
        double sum = 0;
        for (size_t i = 0; i < count; i++) sum += values[i];
        printf("sum: %g\n", sum);
    }
    free(values);
    return code;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: example FILE.tpk NAME\n");
        return 2;
    }
    const char *path = argv[1];
    const char *name = argv[2];

    tpk_file file;
    int code = tpk_open(&file, path);
    if (code == TPK_OK) code = list_tensors(&file);
    if (code == TPK_OK) code = print_sum(&file, name);
    if (code != TPK_OK) fprintf(stderr, "%s (%s)\n", file.message, tpk_code_name(code));
    tpk_close(&file);
    return code == TPK_OK ? 0 : 1;
}
