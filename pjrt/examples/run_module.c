/* Loads the plugin, compiles a module that squares a vector, and runs it.
 *
 *     cargo build --release -p hlojit-pjrt
 *     cc pjrt/examples/run_module.c -ldl -o run_module
 *     ./run_module target/release/libhlojit_pjrt.so
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pjrt_subset.h"

static char module[] =
    "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {\n"
    "  %y = stablehlo.multiply %x, %x : tensor<3xf32>\n"
    "  return %y : tensor<3xf32>\n"
    "}\n";

static const PJRT_Api *api;

static void check(PJRT_Error *error) {
    if (error == NULL) return;
    PJRT_Error_Message_Args args = {.struct_size = sizeof args, .error = error};
    api->PJRT_Error_Message(&args);
    fprintf(stderr, "%.*s\n", (int)args.message_size, args.message);
    exit(1);
}

/* Declares `args`, in which the outputs appear, and makes the call. */
#define CALL(function, args, ...)                                     \
    function##_Args args = {.struct_size = sizeof args, __VA_ARGS__}; \
    check(api->function(&args))

static void wait_for(PJRT_Event *event) {
    CALL(PJRT_Event_Await, awaited, .event = event);
    CALL(PJRT_Event_Destroy, destroyed, .event = event);
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3) {
        fprintf(stderr, "usage: %s LIBRARY [MODULE_TEXT]\n", argv[0]);
        return 2;
    }
    void *library = dlopen(argv[1], RTLD_NOW);
    const PJRT_Api *(*get_api)(void) = library ? dlsym(library, "GetPjrtApi") : NULL;
    if (get_api == NULL) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    api = get_api();
    CALL(PJRT_Plugin_Initialize, initialized, );
    CALL(PJRT_Client_Create, created, );
    PJRT_Client *client = created.client;
    CALL(PJRT_Client_AddressableDevices, listed, .client = client);

    char *code = argc == 3 ? argv[2] : module;
    PJRT_Program program = {.struct_size = sizeof program, .code = code, .code_size = strlen(code),
                            .format = "mlir", .format_size = 4};
    CALL(PJRT_Client_Compile, compiled, .client = client, .program = &program);

    float values[] = {1, 2, 3};
    int64_t dims[] = {3};
    CALL(PJRT_Client_BufferFromHostBuffer, uploaded, .client = client, .data = values,
         .type = PJRT_Buffer_Type_F32, .dims = dims, .num_dims = 1,
         .device = listed.addressable_devices[0]);
    wait_for(uploaded.done_with_host_buffer);

    /* There is a list of arguments and a list of outputs for each device. */
    PJRT_Buffer *arguments[] = {uploaded.buffer}, *outputs[1];
    PJRT_Buffer *const *argument_lists[] = {arguments};
    PJRT_Buffer **output_lists[] = {outputs};
    PJRT_ExecuteOptions options = {.struct_size = sizeof options};
    CALL(PJRT_LoadedExecutable_Execute, executed, .executable = compiled.executable,
         .options = &options, .argument_lists = argument_lists, .num_devices = 1, .num_args = 1,
         .output_lists = output_lists);

    CALL(PJRT_Buffer_ToHostBuffer, read, .src = outputs[0], .dst = values, .dst_size = sizeof values);
    wait_for(read.event);
    printf("%g %g %g\n", values[0], values[1], values[2]);

    CALL(PJRT_Buffer_Destroy, argument_freed, .buffer = arguments[0]);
    CALL(PJRT_Buffer_Destroy, output_freed, .buffer = outputs[0]);
    CALL(PJRT_LoadedExecutable_Destroy, executable_freed, .executable = compiled.executable);
    CALL(PJRT_Client_Destroy, client_freed, .client = client);
    return 0;
}
