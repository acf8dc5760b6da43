/* Ask for CUDA, then have the provider's cuDNN front end look up cudart, and print which it took.
 *
 * The argument is the address of the provider's `get_cuda_symbol`.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void *(*function)();
struct { function *(*get_api)(unsigned); } *OrtGetApiBase(void);
void *OrtSessionOptionsAppendExecutionProvider_CUDA(void *options, int device);
enum { CREATE_ENV = 3, CREATE_SESSION_OPTIONS = 10 };

static int find_provider(struct dl_phdr_info *library, size_t size, void *base) {
    *(ElfW(Addr) *)base = library->dlpi_addr;
    return strstr(library->dlpi_name, "providers_cuda") != NULL;
}

int main(int count, char **words) {
    function *api = OrtGetApiBase()->get_api(1);
    void *env, *options;
    api[CREATE_ENV](3, "test", &env);
    api[CREATE_SESSION_OPTIONS](&options);
    OrtSessionOptionsAppendExecutionProvider_CUDA(options, 0);
    ElfW(Addr) base;
    if (!dl_iterate_phdr(find_provider, &base)) return 1;
    Dl_info found;
    dladdr(((function)(base + atol(words[1])))("cudaGetDevice"), &found);
    puts(found.dli_fname);
}
