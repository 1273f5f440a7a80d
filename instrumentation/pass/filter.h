// Which functions are instrumented: everything, less what cannot be and what the user's lists leave out.
#pragma once

#include <fnmatch.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "compat.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Module.h"

namespace frontier {

inline std::string fullPath(const DIFile *File) {
  StringRef Name = File->getFilename();
  if (hasPrefix(Name, "/") || File->getDirectory().empty()) return Name.str();
  return (File->getDirectory() + "/" + Name).str();
}

// A file of `src:GLOB` and `fun:GLOB` lines. A bare line names a source file, as in AFL++.
class NameList {
 public:
  NameList(Module &M, const char *Variable, const char *AflVariable) {
    const char *Path = getenv(Variable) ? getenv(Variable) : getenv(AflVariable);
    if (!Path || !*Path) return;
    std::ifstream Stream(Path);
    if (!Stream) M.getContext().emitError(Twine(Variable) + ": cannot read " + Path);
    for (std::string Raw; std::getline(Stream, Raw);) {
      StringRef Line(Raw);
      Line.consume_front("\xef\xbb\xbf");
      Line = Line.split('#').first.trim();
      if (Line.empty()) continue;
      auto [Kind, Pattern] = Line.split(':');
      Kind = Kind.trim();
      if (Kind == "fun" || Kind == "function")
        Functions.push_back(Pattern.trim().str());
      else
        Files.push_back((Kind == "src" || Kind == "source" ? Pattern.trim() : Line).str());
    }
  }

  bool empty() const { return Files.empty() && Functions.empty(); }

  bool matches(const Function &F) const {
    const DISubprogram *Info = F.getSubprogram();
    std::string File =
        Info && Info->getFile() ? fullPath(Info->getFile()) : F.getParent()->getSourceFileName();
    for (const std::string &Pattern : Files)
      if (glob(Pattern, File) || glob("*/" + Pattern, File)) return true;
    std::string Name = F.getName().str(), Readable = demangle(Name);
    for (const std::string &Pattern : Functions)
      if (glob(Pattern, Name) || glob(Pattern, Readable.substr(0, Readable.find('(')))) return true;
    return false;
  }

 private:
  static bool glob(const std::string &Pattern, const std::string &Text) {
    return fnmatch(Pattern.c_str(), Text.c_str(), 0) == 0;
  }
  std::vector<std::string> Files, Functions;
};

class Filter {
 public:
  explicit Filter(Module &M)
      : Allow(M, "FUZZER_ALLOWLIST", "AFL_LLVM_ALLOWLIST"), Deny(M, "FUZZER_DENYLIST", "AFL_LLVM_DENYLIST") {
    // Resolvers run while the loader is still relocating.
    for (GlobalIFunc &Indirect : M.ifuncs()) Resolvers.insert(Indirect.getResolver()->stripPointerCasts());
  }

  bool wants(const Function &F) const {
    if (F.isDeclaration() || F.hasAvailableExternallyLinkage() || Resolvers.count(&F)) return false;
    if (F.hasFnAttribute(Attribute::Naked) || F.hasFnAttribute(Attribute::NoSanitizeCoverage)) return false;
    for (StringRef Prefix : {"__sanitizer_", "__asan_", "__msan_", "__ubsan_", "__lsan_", "__tsan_", "asan.",
                             "msan.", "sancov.", "__llvm_", "__clang_call_terminate", "__cfi_check"})
      if (hasPrefix(F.getName(), Prefix)) return false;
    return (Allow.empty() || Allow.matches(F)) && !Deny.matches(F);
  }

 private:
  NameList Allow, Deny;
  SmallPtrSet<const Value *, 4> Resolvers;
};

}  // namespace frontier
