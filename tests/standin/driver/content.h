// Immutable chunks of memory, named by their content, so that a copy moves names and a known result is looked up.
#pragma once
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

#include "machine.h"

constexpr size_t CHUNK_BYTES = 256 << 10;
using Id = uint64_t;

inline Id id_of(std::string_view bytes) { return std::hash<std::string_view>{}(bytes); }

inline string cached(const char* kind, Id id) {
    static const string cache = setting("STANDIN_RESULTS");
    return cache + "/" + kind + "/" + to_string(id);
}

// Other processes see the whole file or none of it.
inline void publish(const string& path, std::string_view bytes) {
    string draft = path + ".draft" + to_string(getpid());
    FILE* file = fopen(draft.c_str(), "we");
    if (!file || fwrite(bytes.data(), 1, bytes.size(), file) != bytes.size() || fclose(file))
        give_up("cannot write " + draft);
    rename(draft.c_str(), path.c_str());
}

struct Chunk {
    Id id;
    size_t size;
    string held;  // empty when the bytes are on disk

    void read(char* to, size_t offset, size_t bytes) const {
        if (!held.empty()) return (void)memcpy(to, &held[offset], bytes);
        int file = open(cached("chunks", id).c_str(), O_RDONLY | O_CLOEXEC);
        if (pread(file, to, bytes, offset) != ssize_t(bytes)) give_up("the cache is damaged: " + cached("chunks", id));
        close(file);
    }
};
using Content = std::shared_ptr<const Chunk>;

inline Content hold(string bytes) { return Content(new Chunk{id_of(bytes), bytes.size(), std::move(bytes)}); }
inline Content on_disk(Id id, size_t size) { return Content(new Chunk{id, size, ""}); }

inline Id store(std::string_view bytes) {
    Id id = id_of(bytes);
    if (access(cached("chunks", id).c_str(), F_OK)) publish(cached("chunks", id), bytes);
    return id;
}

struct Span {
    Content content;
    size_t offset, size;
};
using Spans = std::vector<Span>;

inline void gather(char* to, const Spans& spans) {
    for (const Span& span : spans) span.content->read(to, span.offset, span.size), to += span.size;
}

inline Spans repeated(unsigned char byte, size_t bytes) {
    static Content filled[256];
    Content& content = filled[byte];
    if (!content) content = hold(string(CHUNK_BYTES, byte));
    Spans spans;
    for (size_t done = 0; done < bytes; done += CHUNK_BYTES)
        spans.push_back({content, 0, std::min(CHUNK_BYTES, bytes - done)});
    return spans;
}

inline Content patched(const Content& old, size_t offset, const Span& patch) {
    if (patch.size == old->size && patch.size == patch.content->size) return patch.content;
    static std::unordered_map<Id, Content> known;
    if (known.size() > 256) known.clear();
    Id key[] = {old->id, offset, patch.content->id, patch.offset, patch.size};
    Content& result = known[id_of({(char*)key, sizeof key})];
    if (!result) {
        string bytes(old->size, '\0');
        old->read(bytes.data(), 0, old->size);
        patch.content->read(&bytes[offset], patch.offset, patch.size);
        result = hold(std::move(bytes));
    }
    return result;
}
