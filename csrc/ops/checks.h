/* Argument checks. NULL passes; `what` names the argument in the message. */
#ifndef NG_CHECKS_H
#define NG_CHECKS_H

#include "../tensor.h"

bool ng_check_float(const ng_tensor *t, const char *what);
bool ng_check_dtype(const ng_tensor *t, ng_dtype dtype, const char *what);
bool ng_check_shape(const ng_tensor *t, ng_shape shape, const char *what);
bool ng_check_broadcast(const ng_tensor *t, ng_shape shape);
bool ng_check_ndim(const ng_tensor *t, int least, int most, const char *what);
/* For a weight matrix with rows of `width`: float, or int8 with the right scales. */
bool ng_check_weights(const ng_tensor *weights, const ng_tensor *scales, int64_t rows,
                      int64_t width);
/* For a tensor that a kernel changes where it lies, so that no copy can stand in for it. */
bool ng_check_in_place(const ng_tensor *t, ng_dtype dtype, const char *what);
/* The same for an i32 tensor that holds `count` C structures. */
bool ng_check_records(const ng_tensor *t, int64_t count, size_t bytes, const char *what);

#endif
