// Part of driver.cpp: which images a driver and a device take, by NVIDIA's rules of compatibility.

// Tests may change it. CUDA 12.n reads PTX up to about 8.n, and CUDA 13.n up to 9.n.
extern "C" {
int driver_version = 13000;
}

CUresult cuDriverGetVersion(int *version) { return *version = driver_version, CUDA_SUCCESS; }

// The PTX follows its cubin in tvmfront's libraries, and says what both are.
static CUresult check_versions(const char *image) {
    bool is_cubin = !strncmp(image, "\177ELF", 4);
    const char marker[] = "// Cuda compilation tools, release ";
    REQUIRE(is_cubin || !strncmp(image, "//", 2), INVALID_IMAGE);
    while (strncmp(image, marker, sizeof marker - 1)) image++;
    int compiler = atoi(image + sizeof marker - 1), has = current()->capability, major, minor, needs;
    char suffix;
    REQUIRE(sscanf(strstr(image, ".version "), ".version %d.%d", &major, &minor) == 2 &&
                sscanf(strstr(image, ".target "), ".target sm_%d%c", &needs, &suffix) == 2,
            INVALID_IMAGE);
    REQUIRE(suffix == 'a' ? needs == has : needs <= has, NO_BINARY_FOR_GPU);
    if (is_cubin) {
        REQUIRE(compiler <= driver_version / 1000, INVALID_IMAGE);
        REQUIRE(needs / 10 == has / 10, NO_BINARY_FOR_GPU);
    } else {
        REQUIRE(1000 * (major + 4) + 10 * minor <= driver_version, UNSUPPORTED_PTX_VERSION);
    }
    return CUDA_SUCCESS;
}
