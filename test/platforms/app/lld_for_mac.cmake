# Zig's linker takes no list of exports. LLD does, but has none of Apple's libraries, so their symbols stay undefined.
set(CMAKE_CXX_CREATE_SHARED_LIBRARY "clang-22 -target x86_64-apple-macos13 -fuse-ld=lld -dynamiclib -nostdlib \
    -undefined dynamic_lookup <LINK_FLAGS> -o <TARGET> <OBJECTS> <LINK_LIBRARIES>")
