/* Finding and opening devices. */
#ifndef NG_DEVICE_H
#define NG_DEVICE_H

#include "backend.h"

/* Device number `index` over all back ends, or NULL after the last. */
ng_device *ng_device_at(int index);

/* Opens "cpu", "vulkan" (its best device) or "vulkan:N". NULL means NANOGPT_DEVICE, or else the
 * best real GPU, or else the CPU. */
ng_device *ng_device_open(const char *name);

/* Why no GPU is listed, or "". */
const char *ng_gpu_absence(void);

void ng_devices_shutdown(void);

#endif
