// Two shared and two static libraries in one program, each with its own runtime.
#include <cmath>
#include <cstdio>
#include <vector>

#include "first.h"
#include "odd names.h"
#include "ops.h"
#include "second.h"

int main() {
    std::vector<float> x(1 << 20, 2), y(x.size());
    const auto n = static_cast<int64_t>(x.size());
    int failed = first_set_threads(2) | first(x.data(), y.data(), n);
    failed |= second(y.data(), x.data(), n) | kernel_exp(x.data(), y.data(), n);
    failed |= matmul(y.data(), y.data(), x.data(), 1, 1, 1);
    failed |= first(nullptr, y.data(), n) != TVMFRONT_BAD_CALL;
    std::printf("%g %g [%s] [%s] %.3f\n", x[0], x.back(), first_last_error(), second_last_error(),
                std::exp(static_cast<double>(y[0]) - 7));
    return failed;
}
