// Device memory, its defects, and the host's side of a copy.
#pragma once
#include <sys/mman.h>

#include <map>

#include "content.h"

// Each allocation has a slot of address space to itself, so an overrun never lands in a neighbour.
constexpr int SLOT_BITS = 32, SLOTS = 2048;
constexpr size_t SLOT_BYTES = size_t(1) << SLOT_BITS;

inline char* arena() {
    static char* start = (char*)mmap(0, SLOTS * SLOT_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start;
}

struct Allocation {
    int gpu;
    char* address;  // readable only while a kernel runs, so the host cannot use a device pointer
    size_t size, physical;
    std::vector<Content> chunks;
    std::vector<Id> mapped;  // what lies at `address` now, chunk by chunk
    long long stuck_bit_at, aliased_row_at;  // physical addresses; zero for none

    Spans read(size_t offset, size_t bytes) const {
        Spans spans;
        while (bytes) {
            size_t within = offset % CHUNK_BYTES, size = std::min(bytes, CHUNK_BYTES - within);
            spans.push_back({chunks[offset / CHUNK_BYTES], within, size});
            offset += size, bytes -= size;
        }
        return spans;
    }

    void write(size_t offset, const Spans& spans) {
        for (Span span : spans)
            while (span.size) {
                size_t within = offset % CHUNK_BYTES, size = std::min(span.size, CHUNK_BYTES - within);
                Content& chunk = chunks[offset / CHUNK_BYTES];
                chunk = patched(chunk, within, {span.content, span.offset, size});
                offset += size, span.offset += size, span.size -= size;
            }
    }

    void change_byte(size_t offset, int set, int flip) {
        char byte;
        gather(&byte, read(offset, 1));
        char changed = (byte | set) ^ flip;
        if (changed != byte) write(offset, {{hold({changed}), 0, 1}});
    }

    // After every write: a stuck bit reads 1, and two rows that share their cells hold the later row's data.
    void apply_defects() {
        constexpr size_t ROW = 4096, ADDRESS_LINE = 1 << 20;
        if (stuck_bit_at && stuck_bit_at - physical < size) change_byte(stuck_bit_at - physical, 0x10, 0);
        size_t row = aliased_row_at - physical;
        if (aliased_row_at && row < size && row + ADDRESS_LINE + ROW <= size) write(row, read(row + ADDRESS_LINE, ROW));
    }
};

inline std::unique_ptr<Allocation> allocations[SLOTS];

struct Place {
    Allocation* allocation;
    size_t offset;
    explicit operator bool() const { return allocation; }
};

inline bool is_device_address(uintptr_t address) { return address - uintptr_t(arena()) < SLOTS * SLOT_BYTES; }

inline Place locate(uintptr_t address, size_t bytes) {
    if (!is_device_address(address)) return {};
    size_t distance = address - uintptr_t(arena()), offset = distance % SLOT_BYTES;
    Allocation* found = allocations[distance >> SLOT_BITS].get();
    return found && bytes <= found->size && offset <= found->size - bytes ? Place{found, offset} : Place{};
}

inline std::map<size_t, size_t> physical_ranges(int gpu) {
    std::map<size_t, size_t> ranges;
    for (auto& each : allocations)
        if (each && each->gpu == gpu) ranges[each->physical] = (each->size + 511) / 512 * 512;
    return ranges;
}

inline size_t free_bytes(int gpu) {
    size_t free = after_load().at("gpu", gpu)["free_bytes"];
    for (auto [start, size] : physical_ranges(gpu)) free -= size;
    return free;
}

inline Allocation* allocate(int gpu, size_t size) {
    static int last = 0;  // slots are taken in turn, so that a freed pointer stays invalid
    int tries = SLOTS;
    do last = (last + 1) % SLOTS;
    while (allocations[last] && --tries);
    if (!tries || size > free_bytes(gpu) || size > SLOT_BYTES) return nullptr;

    size_t physical = 0;
    for (auto [start, taken] : physical_ranges(gpu))
        if (start < physical + size) physical = start + taken;
    Part part = after_load().at("gpu", gpu);
    auto* made = new Allocation{gpu, arena() + last * SLOT_BYTES, size, physical, {}, {}, part["stuck_bit_at"], part["aliased_row_at"]};
    static const Content rubbish = hold(string(CHUNK_BYTES, '\xA7'));  // new memory is not zero
    made->chunks.assign(size / CHUNK_BYTES, rubbish);
    if (size % CHUNK_BYTES) made->chunks.push_back(hold(rubbish->held.substr(0, size % CHUNK_BYTES)));
    made->mapped.resize(made->chunks.size());
    allocations[last].reset(made);
    return made;
}

inline void release(Allocation* allocation) {
    madvise(allocation->address, allocation->size, MADV_DONTNEED);
    allocations[(allocation->address - arena()) >> SLOT_BITS].reset();
}

// Data reaches the host only when it waits, and it may not change a buffer in flight: so repeats between waits are free.
class HostCopies {
    struct Upload {
        Spans spans;
        bool current;
    };
    using Range = std::pair<char*, size_t>;
    std::map<Range, Upload> uploads;
    std::map<Range, Spans> downloads;

    static bool overlap(Range a, Range b) { return a.first < b.first + b.second && b.first < a.first + a.second; }

    void deliver_overlapping(Range range) {
        for (auto& [other, spans] : downloads)
            if (overlap(range, other)) return finish();
    }

  public:
    const Spans& upload(char* from, size_t bytes) {
        deliver_overlapping({from, bytes});
        if (uploads.size() > 16) uploads.clear();
        Upload& known = uploads[{from, bytes}];
        if (known.current) return known.spans;
        known.spans.resize((bytes + CHUNK_BYTES - 1) / CHUNK_BYTES);
        for (size_t done = 0; done < bytes; done += CHUNK_BYTES) {
            std::string_view now(from + done, std::min(CHUNK_BYTES, bytes - done));
            Span& span = known.spans[done / CHUNK_BYTES];
            if (!span.content || span.content->held != now) span = {hold(string(now)), 0, now.size()};
        }
        known.current = true;
        return known.spans;
    }

    void download(char* to, size_t bytes, Spans spans) {
        downloads.erase({to, bytes});
        deliver_overlapping({to, bytes});
        downloads[{to, bytes}] = std::move(spans);
    }

    void finish() {
        for (auto& [range, spans] : downloads) gather(range.first, spans);
        downloads.clear();
        for (auto& [range, upload] : uploads) upload.current = false;
    }
};
