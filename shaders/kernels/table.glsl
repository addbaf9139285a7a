// A launch's table follows its arguments, which then always lie in a buffer.

u32 table_word(i32 position) { return SpilledArguments(launch.spilled).words[ARGUMENT_WORDS + position]; }
