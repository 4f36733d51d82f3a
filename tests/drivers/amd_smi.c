/* libamd_smi.so, for the test driver's card at 0000:c1:00.0. The signatures are those of amdsmi.h. */
#include "model.h"

typedef union {
    struct { uint64_t function : 3, device : 5, bus : 8, domain : 48; };
    uint64_t as_uint;
} Address;

int amdsmi_init(uint64_t flags) { return flags == 1 << 1 ? OK : BAD_VALUE; }
int amdsmi_get_processor_handle_from_bdf(Address address, void **card) {
    *card = &current;
    return address.bus == 0xc1 && !address.domain && !address.device && !address.function ? OK : BAD_VALUE;
}
int amdsmi_get_energy_count(void *card, uint64_t *count, float *microjoules, uint64_t *timestamp) {
    *timestamp = now_ns(), *microjoules = 15.3f;
    *count = *timestamp / 1e3 * setting("watts") / *microjoules;
    return card == &current && *count ? OK : 2;
}
