/* The part of the PJRT C API that run_module.c uses, under the API's names.
 * A real program includes OpenXLA's xla/pjrt/c/pjrt_c_api.h instead. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct PJRT_Buffer PJRT_Buffer;
typedef struct PJRT_Client PJRT_Client;
typedef struct PJRT_Device PJRT_Device;
typedef struct PJRT_Error PJRT_Error;
typedef struct PJRT_Event PJRT_Event;
typedef struct PJRT_LoadedExecutable PJRT_LoadedExecutable;

enum { PJRT_Buffer_Type_F32 = 11 };

/* Every struct opens with its size and a list of extensions. */
#define STRUCT(name, ...) \
    typedef struct { size_t struct_size; void *extension_start; __VA_ARGS__ } name

STRUCT(PJRT_Api_Version, int major_version, minor_version;);
STRUCT(PJRT_Program, char *code; size_t code_size; const char *format; size_t format_size;);
STRUCT(PJRT_ExecuteOptions, void *unused[7];);

STRUCT(PJRT_Error_Message_Args, const PJRT_Error *error; const char *message; size_t message_size;);
STRUCT(PJRT_Plugin_Initialize_Args, );
STRUCT(PJRT_Event_Destroy_Args, PJRT_Event *event;);
STRUCT(PJRT_Event_Await_Args, PJRT_Event *event;);
STRUCT(PJRT_Client_Create_Args, void *unused[6]; PJRT_Client *client;);
STRUCT(PJRT_Client_Destroy_Args, PJRT_Client *client;);
STRUCT(PJRT_Client_AddressableDevices_Args,
       PJRT_Client *client;
       PJRT_Device *const *addressable_devices; size_t num_addressable_devices;);
STRUCT(PJRT_Client_Compile_Args,
       PJRT_Client *client; const PJRT_Program *program;
       const char *compile_options; size_t compile_options_size;
       PJRT_LoadedExecutable *executable;);
STRUCT(PJRT_Client_BufferFromHostBuffer_Args,
       PJRT_Client *client; const void *data; int type;
       const int64_t *dims; size_t num_dims;
       const int64_t *byte_strides; size_t num_byte_strides;
       int host_buffer_semantics; PJRT_Device *device; void *memory, *device_layout;
       PJRT_Event *done_with_host_buffer; PJRT_Buffer *buffer;);
STRUCT(PJRT_LoadedExecutable_Destroy_Args, PJRT_LoadedExecutable *executable;);
STRUCT(PJRT_LoadedExecutable_Execute_Args,
       PJRT_LoadedExecutable *executable; PJRT_ExecuteOptions *options;
       PJRT_Buffer *const *const *argument_lists; size_t num_devices, num_args;
       PJRT_Buffer **const *output_lists; PJRT_Event **device_complete_events;
       PJRT_Device *execute_device;);
STRUCT(PJRT_Buffer_Destroy_Args, PJRT_Buffer *buffer;);
STRUCT(PJRT_Buffer_ToHostBuffer_Args,
       PJRT_Buffer *src; void *host_layout, *dst; size_t dst_size; PJRT_Event *event;);

#define SLOT(name) PJRT_Error *(*name)(name##_Args *)

/* Each `before_N` skips to slot N. */
STRUCT(PJRT_Api,
       PJRT_Api_Version pjrt_api_version;
       void *before_1[1];   void (*PJRT_Error_Message)(PJRT_Error_Message_Args *);
       void *before_3[1];   SLOT(PJRT_Plugin_Initialize);
       void *before_5[1];   SLOT(PJRT_Event_Destroy);
       void *before_8[2];   SLOT(PJRT_Event_Await);
       void *before_10[1];  SLOT(PJRT_Client_Create); SLOT(PJRT_Client_Destroy);
       void *before_16[4];  SLOT(PJRT_Client_AddressableDevices);
       void *before_20[3];  SLOT(PJRT_Client_Compile);
       void *before_22[1];  SLOT(PJRT_Client_BufferFromHostBuffer);
       void *before_50[27]; SLOT(PJRT_LoadedExecutable_Destroy);
       void *before_55[4];  SLOT(PJRT_LoadedExecutable_Execute);
       void *before_58[2];  SLOT(PJRT_Buffer_Destroy);
       void *before_70[11]; SLOT(PJRT_Buffer_ToHostBuffer););

#undef SLOT
#undef STRUCT
