// Which functions are instrumented: everything, less what cannot be and what the user's lists leave out.
#pragma once

#include <fnmatch.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "compat.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/InstrTypes.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Path.h"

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
    if (!getenv(Variable) || !*getenv(Variable)) Variable = AflVariable;
    const char *Path = getenv(Variable);
    if (!Path || !*Path) return;
    std::ifstream Stream(Path);
    if (!Stream) M.getContext().emitError(Twine(Variable) + ": cannot read " + Path);
    std::string Text(std::istreambuf_iterator<char>(Stream), {});
    SmallVector<StringRef> Lines;
    SplitString(Text, Lines, "\r\n");
    for (StringRef Line : Lines) {
      Line = Line.split('#').first.trim();
      if (Line.empty()) continue;
      auto [Kind, Pattern] = Line.split(':');
      Kind = Kind.trim();
      if (Kind == "fun" || Kind == "function")
        Functions.push_back(Pattern.trim().str());
      else
        Files.push_back(withoutDots(Kind == "src" || Kind == "source" ? Pattern.trim() : Line));
    }
  }

  bool empty() const { return Files.empty() && Functions.empty(); }

  bool matches(const Function &F) const {
    if (empty()) return false;
    const DISubprogram *Info = F.getSubprogram();
    std::string File =
        withoutDots(Info && Info->getFile() ? fullPath(Info->getFile()) : F.getParent()->getSourceFileName());
    for (const std::string &Pattern : Files)
      if (glob(Pattern, File) || glob("*/" + Pattern, File)) return true;
    std::string Name = F.getName().str(), Readable = qualifiedName(Name);
    for (const std::string &Pattern : Functions)
      if (glob(Pattern, Name) || glob(Pattern, Readable)) return true;
    return false;
  }

 private:
  static std::string withoutDots(StringRef Path) {
    SmallString<256> Clean(Path);
    sys::path::remove_dots(Clean, true);
    return Clean.str().str();
  }

  // `space::Class::method`, without result, template arguments of its own or parameters.
  static std::string qualifiedName(const std::string &Symbol) {
    ItaniumPartialDemangler Parts;
    if (Parts.partialDemangle(Symbol.c_str()) || !Parts.isFunction()) return Symbol;
    auto Take = [](char *Allocated) {
      std::string Text = Allocated ? Allocated : "";
      free(Allocated);
      return Text;
    };
    std::string Scope = Take(Parts.getFunctionDeclContextName(nullptr, nullptr));
    StringRef Named(Scope);
    Named.consume_front("(anonymous namespace)");
    Named.consume_front("::");
    return (Named + (Named.empty() ? "" : "::") + Take(Parts.getFunctionBaseName(nullptr, nullptr))).str();
  }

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
    // Under ThinLTO a coroutine may still await its splitting, which copes with neither clones nor probes.
    if (F.isPresplitCoroutine()) return false;
    for (StringRef Prefix : {"__sanitizer_", "__asan_", "__msan_", "__ubsan_", "__lsan_", "__tsan_", "asan.",
                             "msan.", "sancov.", "__llvm_", "__clang_call_terminate", "__cfi_check"})
      if (hasPrefix(F.getName(), Prefix)) return false;
    return isListed(F);
  }

  // We instrument after inlining, which would carry code to the wrong side of the user's lists.
  void keepApart(Module &M) const {
    if (Allow.empty() && Deny.empty()) return;
    for (Function &Callee : M) {
      if (Callee.isDeclaration() || Callee.hasFnAttribute(Attribute::AlwaysInline)) continue;
      bool Listed = isListed(Callee);
      if (!Listed && !Deny.matches(Callee)) continue;
      for (User *U : Callee.users())
        if (auto *Call = dyn_cast<CallBase>(U);
            Call && Call->getCalledFunction() == &Callee && isListed(*Call->getFunction()) != Listed)
          Call->addFnAttr(Attribute::NoInline);
    }
  }

 private:
  bool isListed(const Function &F) const { return (Allow.empty() || Allow.matches(F)) && !Deny.matches(F); }

  NameList Allow, Deny;
  SmallPtrSet<const Value *, 4> Resolvers;
};

}  // namespace frontier
