// What is built around a CUDA or HIP host function, so that the farm can call it and can read its signature.
// It comes before the user's file, and a user's -D reaches it, so every name here has a prefix. It is C++11.
#pragma once
#include <type_traits>

#ifdef __HIP__
#define KF_GPU(name) hip##name
#else
#define KF_GPU(name) cuda##name
#endif
#define KF_EXPORTED __attribute__((used, visibility("default")))

extern "C" {
__attribute__((weak)) int kf_leased_device;

// The linker sends the user's calls of cudaSetDevice here. Card 0 may be another job's.
#ifdef __HIP__
#define KF_SET_DEVICE(prefix) prefix##hipSetDevice
#else
#define KF_SET_DEVICE(prefix) prefix##cudaSetDevice
#endif
KF_GPU(Error_t) KF_SET_DEVICE(__real_)(int);
__attribute__((weak)) KF_GPU(Error_t) KF_SET_DEVICE(__wrap_)(int) { return KF_SET_DEVICE(__real_)(kf_leased_device); }
}

// A parameter's kind, as binaries/launcher_library.py numbers them.
template <class kf_parameter, class kf_value = typename std::decay<kf_parameter>::type>
constexpr int kf_kind() {
    return std::is_same<kf_parameter, kf_value &>::value || !std::is_trivially_destructible<kf_value>::value ? 0
           : std::is_pointer<kf_value>::value                                                                ? 1
           : std::is_integral<kf_value>::value || std::is_enum<kf_value>::value                              ? 2
           : std::is_floating_point<kf_value>::value                                                         ? 3
                                                                                                             : 4;
}

template <int... kf_at> struct kf_positions {};
template <int kf_count, int... kf_at> struct kf_count_to : kf_count_to<kf_count - 1, kf_count - 1, kf_at...> {};
template <int... kf_at> struct kf_count_to<0, kf_at...> : kf_positions<kf_at...> {};

// Its symbol spells the parameters' types.
template <int kf_number, class... kf_values> void kf_types(kf_values...) {}

template <class kf_result, class... kf_parameters> struct kf_function {
    // The count of the parameters, then each one's kind, then each one's size.
    struct kf_table { int kf_numbers[1 + 2 * sizeof...(kf_parameters)]; };
    static constexpr kf_table kf_describe() {
        return {{sizeof...(kf_parameters), kf_kind<kf_parameters>()...,
                 sizeof(typename std::decay<kf_parameters>::type)...}};
    }

    typedef void (*kf_naming)(typename std::decay<kf_parameters>::type...);
    template <int kf_number> static constexpr kf_naming kf_name_types() {
        return &kf_types<kf_number, typename std::decay<kf_parameters>::type...>;
    }

    template <int... kf_at>
    static kf_result kf_apply(kf_result (*kf_callee)(kf_parameters...), void **kf_values, kf_positions<kf_at...>) {
        return kf_callee(
            static_cast<kf_parameters>(*static_cast<typename std::decay<kf_parameters>::type *>(kf_values[kf_at]))...);
    }
};
template <class kf_result, class... kf_parameters>
kf_function<kf_result, kf_parameters...> kf_function_of(kf_result (*)(kf_parameters...));

// Chooses the overload that has these parameters.
template <class... kf_parameters> struct kf_overload {
    template <class kf_result>
    static constexpr auto kf_of(kf_result (*kf_callee)(kf_parameters...)) -> decltype(kf_callee) { return kf_callee; }
};

// A result of any other type than the runtime's error says nothing of success.
template <class kf_callable> KF_GPU(Error_t) kf_status_of(kf_callable kf_run, std::true_type) { return kf_run(); }
template <class kf_callable> KF_GPU(Error_t) kf_status_of(kf_callable kf_run, std::false_type) {
    return (void)kf_run(), KF_GPU(Success);
}

inline bool kf_fails(KF_GPU(Error_t) kf_found, const char **kf_error) {
    if (kf_found == KF_GPU(Success)) return false;
    kf_error[0] = KF_GPU(GetErrorName)(kf_found), kf_error[1] = KF_GPU(GetErrorString)(kf_found);
    return true;
}

// Return null, or else what went wrong. kf_error then gets the name and the text of the runtime's error, if any.
template <class kf_result, class... kf_parameters>
const char *kf_call(kf_result (*kf_callee)(kf_parameters...), int kf_device, void **kf_values, const char **kf_error) {
    typedef KF_GPU(Error_t) kf_status;
    typedef kf_function<kf_result, kf_parameters...> kf_own;
    kf_leased_device = kf_device;
    if (kf_fails(KF_GPU(SetDevice)(kf_device), kf_error)) return "couldn't start, as the runtime reports";
    (void)KF_GPU(GetLastError)();  // HIP's runtime is shared with the server, whose own errors aren't the user's
    auto kf_run = [=] { return kf_own::kf_apply(kf_callee, kf_values, kf_count_to<sizeof...(kf_parameters)>()); };
    if (kf_fails(kf_status_of(kf_run, std::is_same<kf_result, kf_status>()), kf_error)) return "returned";
    // Before ROCm 7, asking whether a stream has finished leaves this answer behind as if it were an error.
    kf_status kf_last = KF_GPU(GetLastError)();
    if (kf_last != KF_GPU(ErrorNotReady) && kf_fails(kf_last, kf_error)) return "left the error";
    int kf_current = -1;
    if (kf_fails(KF_GPU(GetDevice)(&kf_current), kf_error)) return "left the error";
    return kf_current == kf_device ? nullptr : "changed to another device than the one that it was given";
}

// It follows the definition of kf_entry_NUMBER, which points to the function.
#define KF_LAUNCHER(number) \
    typedef decltype(kf_function_of(kf_entry_##number)) kf_function_##number; \
    extern "C" { \
    KF_EXPORTED auto kf_signature_##number = kf_function_##number::kf_describe(); \
    KF_EXPORTED auto kf_types_##number = kf_function_##number::kf_name_types<number>(); \
    KF_EXPORTED const char *kf_call_##number(int kf_device, void **kf_values, const char **kf_error) { \
        return kf_call(kf_entry_##number, kf_device, kf_values, kf_error); \
    } \
    }
