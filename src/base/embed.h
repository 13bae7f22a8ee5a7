// Compiles a file into the program. A source that uses it must tell ccache, which cannot see what is included.
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses): `symbol` is a name that is being declared.
/// Declares the bytes `symbol`, which end at `symbol_end`.
#define TANDEM_EMBED(symbol, file)                                                              \
  asm(".pushsection .rodata\n" #symbol ": .incbin \"" file "\"\n" #symbol "_end: .popsection"); \
  extern "C" [[gnu::visibility("hidden")]] const unsigned char symbol[], symbol##_end[]
// NOLINTEND(bugprone-macro-parentheses)
