// libcuda.so.1. NVIDIA's header declares every function here, so the compiler checks each signature.
#include <cuda.h>
#include <sched.h>

#include <sstream>

#include "contexts.h"
#include "launch.h"

struct CUmod_st {
    CUcontext context;
    HostCode code;
};

struct CUfunc_st {
    CUcontext context;
    Id id;
    const Entry* entry;
};

struct Pinned {
    size_t size;
    bool far;  // on another socket's memory
};

static pid_t started_in;
static std::vector<int> visible;  // NVML's index for each of CUDA's ordinals
static std::map<int, CUcontext> contexts;
static std::map<char*, Pinned> pinned;
static thread_local CUcontext current;

#define REQUIRE(condition, error) \
    if (!(condition)) return CUDA_ERROR_##error
#define STARTED REQUIRE(started_in == getpid(), NOT_INITIALIZED)  // a fork does not inherit CUDA
#define DEVICE(ordinal) \
    STARTED;            \
    REQUIRE(size_t(ordinal) < visible.size(), INVALID_DEVICE)
#define IN_CONTEXT                     \
    STARTED;                           \
    REQUIRE(current, INVALID_CONTEXT); \
    if (current->sticky) return current->sticky
#define ON_STREAM(stream)                                                         \
    IN_CONTEXT;                                                                   \
    REQUIRE(!stream || (streams.count(stream) && stream->context == current), INVALID_HANDLE); \
    if (!stream) stream = &current->default_stream

static Part gpu(CUdevice ordinal) { return after_load().at("gpu", visible[ordinal]); }
static CUresult give(auto* to, auto value) { return to ? (*to = value, CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE; }
static CUresult give_text(char* to, int size, const string& text) { return snprintf(to, size, "%s", text.c_str()), CUDA_SUCCESS; }

// ---- starting

// Backwards, unless asked for the bus's order. CUDA_VISIBLE_DEVICES ends at its first bad entry.
static std::vector<int> list_visible() {
    std::vector<int> all, chosen;
    for (int index = 0; index < before_load()["gpus"]; index++)
        if (!before_load().at("gpu", index)["nvml_error"]) all.push_back(index);
    const char *order = getenv("CUDA_DEVICE_ORDER"), *wanted = getenv("CUDA_VISIBLE_DEVICES");
    if (!order || string(order) != "PCI_BUS_ID") std::reverse(all.begin(), all.end());
    if (!wanted) return all;
    std::istringstream entries(wanted);
    for (string entry; getline(entries, entry, ',');) {
        size_t before = chosen.size();
        for (size_t i = 0; i < all.size(); i++)
            if (entry == to_string(i) || (entry.size() > 4 && before_load().at("gpu", all[i]).text("uuid").starts_with(entry)))
                chosen.push_back(all[i]);
        if (chosen.size() == before) break;
    }
    return chosen;
}

CUresult cuInit(unsigned flags) {
    REQUIRE(!flags, INVALID_VALUE);
    if (started_in) return started_in == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
    if (long long error = before_load()["cuda_start_error"]) return CUresult(error);
    visible = list_visible();
    REQUIRE(!visible.empty(), NO_DEVICE);
    started_in = getpid();
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) { return give(version, before_load()["cuda_version"]); }
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }  // NVRTC asks

CUresult cuGetProcAddress(const char* symbol, void** function, int version, cuuint64_t, CUdriverProcAddressQueryResult* status) {
    static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    static const long long newest = before_load()["cuda_version"];
    *function = nullptr;
    for (const char* suffix : {"", "_v2"})
        if (!*function && version <= newest) *function = dlsym(self, (string(symbol) + suffix).c_str());
    if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

// ---- devices

CUresult cuDeviceGetCount(int* count) { STARTED; return give(count, visible.size()); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { DEVICE(ordinal); return give(device, ordinal); }
CUresult cuDeviceGetName(char* name, int size, CUdevice device) { DEVICE(device); return give_text(name, size, gpu(device).text("name")); }
CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice device) { DEVICE(device); return give_text(id, size, gpu(device).text("bus_id").substr(4)); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) { DEVICE(device); return give(bytes, gpu(device)["memory_bytes"] - gpu(device)["reserved_bytes"]); }

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
    DEVICE(device);
    string digits = gpu(device).text("uuid").substr(4);
    std::erase(digits, '-');
    for (int i = 0; i < 16; i++) uuid->bytes[i] = stoi(digits.substr(2 * i, 2), nullptr, 16);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    DEVICE(device);
    REQUIRE(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, INVALID_VALUE);
    return give(value, gpu(device)["attribute." + to_string(attribute)]);
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
    DEVICE(device);
    DEVICE(peer);
    return give(can, gpu(device).at("peer", visible[peer])["reachable"]);
}

// ---- contexts, streams and events

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    DEVICE(device);
    if (long long error = gpu(device)["context_error"]) return CUresult(error);
    if (!contexts.count(device)) contexts[device] = new CUctx_st{visible[device]};
    return give(context, contexts[device]);
}

CUresult cuCtxSetCurrent(CUcontext context) { STARTED; return give(&current, context); }
CUresult cuCtxSynchronize() { IN_CONTEXT; return wait_for_all(current); }

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(peer && !flags, INVALID_VALUE);
    REQUIRE(current->part.at("peer", peer->gpu)["reachable"], PEER_ACCESS_UNSUPPORTED);
    return current->peers.insert(peer->gpu).second ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
    IN_CONTEXT;
    return current->peers.erase(peer->gpu) ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
}

CUresult cuStreamCreate(CUstream* stream, unsigned) { IN_CONTEXT; return give(stream, *streams.insert(new CUstream_st{current}).first); }
CUresult cuStreamSynchronize(CUstream stream) { ON_STREAM(stream); return wait_until(current, stream->done_at); }

CUresult cuEventCreate(CUevent* event, unsigned flags) {
    IN_CONTEXT;
    return give(event, *events.insert(new CUevent_st{current, !(flags & CU_EVENT_DISABLE_TIMING)}).first);
}

CUresult cuEventDestroy(CUevent event) {
    REQUIRE(events.erase(event), INVALID_HANDLE);
    delete event;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ON_STREAM(stream);
    REQUIRE(events.count(event) && event->context == current, INVALID_HANDLE);
    return give(&event->reached_at, std::max(host_clock, stream->done_at));
}

CUresult cuEventSynchronize(CUevent event) {
    REQUIRE(events.count(event), INVALID_HANDLE);
    return wait_until(event->context, event->reached_at);
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
    for (CUevent event : {start, end}) REQUIRE(events.count(event) && event->timed && event->reached_at >= 0, INVALID_HANDLE);
    REQUIRE(start->context == end->context, INVALID_HANDLE);
    REQUIRE(std::max(start->reached_at, end->reached_at) <= host_clock, NOT_READY);
    return give(milliseconds, (end->reached_at - start->reached_at) / 1e9);
}

// ---- memory

CUresult cuMemGetInfo(size_t* free, size_t* total) {
    IN_CONTEXT;
    *total = current->part["memory_bytes"] - current->part["reserved_bytes"];
    return give(free, free_bytes(current->gpu));
}

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t bytes) {
    IN_CONTEXT;
    REQUIRE(bytes, INVALID_VALUE);
    Allocation* made = allocate(current->gpu, bytes);
    return made ? give(pointer, CUdeviceptr(made->address)) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr pointer) {
    IN_CONTEXT;
    Place place = locate(pointer, 0);
    REQUIRE(place && !place.offset, INVALID_VALUE);
    release(place.allocation);
    return wait_for_all(current);
}

static bool may_run_far_from(const Part& gpu) {
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && !gpu.has("near_cpu." + to_string(cpu))) return true;
    return false;
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned) {
    IN_CONTEXT;
    char* start = (char*)mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(start != MAP_FAILED, OUT_OF_MEMORY);
    madvise(start, bytes, MADV_HUGEPAGE);
    pinned[start] = {bytes, may_run_far_from(current->part)};
    return give(pointer, start);
}

CUresult cuMemFreeHost(void* pointer) {
    IN_CONTEXT;
    REQUIRE(pinned.count((char*)pointer), INVALID_VALUE);
    CUresult waited = wait_for_all(current);
    munmap(pointer, pinned.extract((char*)pointer).mapped().size);
    return waited;
}

static void put(Place to, const Spans& spans) { to.allocation->write(to.offset, spans), to.allocation->apply_defects(); }

// Pageable memory goes through a staging buffer: that is slower, and the caller waits.
static CUresult cross_the_bus(CUstream stream, Engine engine, char* host, size_t bytes) {
    auto block = pinned.upper_bound(host);
    bool is_pinned = block != pinned.begin() && (--block, host < block->first + block->second.size);
    REQUIRE(!is_pinned || host + bytes <= block->first + block->second.size, INVALID_VALUE);
    double share = !is_pinned ? 0.45 : block->second.far ? current->part.real("far_socket_share") : 1;
    occupy(stream, engine, bytes / (share * current->part.real(engine == UPLOADS ? "upload_rate" : "download_rate")));
    return is_pinned ? CUDA_SUCCESS : wait_until(current, stream->done_at);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    ON_STREAM(stream);
    Place place = locate(to, bytes);
    REQUIRE(place && from && !is_device_address(uintptr_t(from)), INVALID_VALUE);
    put(place, host_copies.upload((char*)from, bytes));
    return cross_the_bus(stream, UPLOADS, (char*)from, bytes);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ON_STREAM(stream);
    Place place = locate(from, bytes);
    REQUIRE(place && to && !is_device_address(uintptr_t(to)), INVALID_VALUE);
    host_copies.download((char*)to, bytes, place.allocation->read(place.offset, bytes));
    return cross_the_bus(stream, DOWNLOADS, (char*)to, bytes);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ON_STREAM(stream);
    Place target = locate(to, bytes), source = locate(from, bytes);
    REQUIRE(target && source, INVALID_VALUE);
    put(target, source.allocation->read(source.offset, bytes));
    int sender = source.allocation->gpu, receiver = target.allocation->gpu;
    if (sender == receiver) return occupy(stream, CORES, 2 * bytes / current->part.real("memory_rate")), CUDA_SUCCESS;

    Part path = after_load().at("gpu", sender).at("peer", receiver);
    bool direct = current->peers.count(current->gpu == sender ? receiver : sender);
    occupy(stream, PEER_COPIES, bytes / path.real(direct ? "rate" : "rate_through_host"));
    if (direct && bytes && path["corrupts"]) target.allocation->change_byte(target.offset + bytes / 2, 0, 0x10);
    current->hung |= direct && path["hangs"];
    return CUDA_SUCCESS;
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t bytes, CUstream stream) {
    for (auto [pointer, context] : {std::pair{to, to_context}, {from, from_context}})
        REQUIRE(locate(pointer, 0) && context && locate(pointer, 0).allocation->gpu == context->gpu, INVALID_VALUE);
    return cuMemcpyDtoDAsync(to, from, bytes, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
    ON_STREAM(stream);
    Place place = locate(to, bytes);
    REQUIRE(place && place.allocation->gpu == current->gpu, INVALID_VALUE);
    put(place, repeated(byte, bytes));
    return occupy(stream, CORES, bytes / current->part.real("memory_rate")), CUDA_SUCCESS;
}

// ---- kernels

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    IN_CONTEXT;
    REQUIRE(image && !memcmp(image, ELFMAG, SELFMAG), INVALID_IMAGE);
    Cubin cubin = find_cubin((const char*)image);
    int wanted = cubin.architecture(), major = current->part["major"], minor = current->part["minor"];
    REQUIRE(wanted / 10 == major && wanted % 10 <= minor, NO_BINARY_FOR_GPU);
    return give(module, new CUmod_st{current, host_code(cubin)});
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    IN_CONTEXT;
    REQUIRE(module && module->context == current, INVALID_HANDLE);
    auto* entry = (const Entry*)dlsym(module->code.library, (string("standin_") + name).c_str());
    return entry ? give(function, new CUfunc_st{current, id_of(to_string(module->code.id) + name), entry}) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
    REQUIRE(function && attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, INVALID_VALUE);
    return give(value, 1024);
}

// The slower of the memory and the arithmetic sets the time.
static double seconds_for(const Outcome::Work& work) {
    const Part& gpu = current->part;
    double arithmetic = 2 * (work.fp32_multiply_adds / gpu.real("fp32_rate") + work.fp64_multiply_adds / gpu.real("fp64_rate"));
    return std::max(work.bytes / gpu.real("memory_rate"), arithmetic);
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared_bytes, CUstream stream, void** arguments, void** extra) {
    ON_STREAM(stream);
    REQUIRE(function && function->context == current, INVALID_HANDLE);
    REQUIRE(gx && gy && gz && gx <= INT32_MAX && gy <= 65535 && gz <= 65535, INVALID_VALUE);
    REQUIRE(bx && by && bz && bz <= 64 && double(bx) * by * bz <= 1024, INVALID_VALUE);
    REQUIRE(!shared_bytes && !extra, NOT_SUPPORTED);
    Launch launch{function->id, function->entry, {gx, gy, gz}, {bx, by, bz}, arguments, {}};
    for (int i = 0; launch.entry->parameters[i].size; i++) {
        REQUIRE(arguments && arguments[i], INVALID_VALUE);
        if (!launch.entry->parameters[i].is_pointer) continue;
        Allocation* buffer = locate(*(uintptr_t*)arguments[i], 0).allocation;
        if (!buffer || buffer->gpu != current->gpu) current->coming = CUDA_ERROR_ILLEGAL_ADDRESS;
        else if (!std::count(launch.buffers.begin(), launch.buffers.end(), buffer)) launch.buffers.push_back(buffer);
    }
    REQUIRE(launch.buffers.size() <= Outcome::MOST_BUFFERS, NOT_SUPPORTED);
    if (current->coming) return CUDA_SUCCESS;

    const Outcome::Work& work = perform(launch);
    occupy(stream, CORES, seconds_for(work));
    if (work.error) current->coming = CUresult(work.error);
    if (work.fp32_multiply_adds && work.last_buffer >= 0 && current->part["miscalculates"])
        launch.buffers[work.last_buffer]->change_byte(work.last_offset / 4 * 4 + 2, 0, 0x10);  // a bit of the mantissa
    for (Allocation* buffer : launch.buffers) buffer->apply_defects();
    return CUDA_SUCCESS;
}
