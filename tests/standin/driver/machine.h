// The machine's description, which tests/standin/figures.py flattens to "key value" lines.
#pragma once
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <unordered_map>

using std::string;
using std::to_string;

[[noreturn]] inline void give_up(const string& why) {
    fprintf(stderr, "stand-in driver: %s\n", why.c_str());
    _exit(70);
}

inline string setting(const char* variable) {
    const char* value = getenv(variable);
    return value ? value : (give_up(string(variable) + " is not set"), "");
}

inline string read_file(const string& path) {
    int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return "";
    string text(lseek(file, 0, SEEK_END), '\0');
    text.resize(pread(file, text.data(), text.size(), 0));
    close(file);
    return text;
}

using Lines = std::unordered_map<string, string>;

inline Lines read_lines(const string& name) {
    string text = read_file(setting("STANDIN_STATE") + "/" + name);
    Lines lines;
    for (size_t start = 0, end; (end = text.find('\n', start)) != string::npos; start = end + 1) {
        size_t space = text.find(' ', start);
        lines[text.substr(start, space - start)] = text.substr(space + 1, end - space - 1);
    }
    return lines;
}

// The keys under one prefix. A key that is absent is something that the part lacks.
struct Part {
    const Lines* lines;
    string prefix;

    bool has(const string& key) const { return lines->count(prefix + key); }
    string text(const string& key) const { return has(key) ? lines->at(prefix + key) : ""; }
    double real(const string& key) const { return atof(text(key).c_str()); }
    long long operator[](const string& key) const { return atoll(text(key).c_str()); }
    Part at(const string& key, int index) const { return {lines, prefix + key + "." + to_string(index) + "."}; }
};

inline Part before_load() {
    static const Lines lines = read_lines("before");
    return {&lines, ""};
}

inline Part after_load() {
    static const Lines lines = read_lines("after");
    return {&lines, ""};
}

// This file exists once the GPU has worked. It is locked, and holds the worker's pid, while the GPU works.
inline string load_marker(int gpu) { return setting("STANDIN_STATE") + "/load." + to_string(gpu); }
