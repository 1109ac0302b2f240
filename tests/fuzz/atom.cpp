// Atoms' ids. After an MMA's id may come "|atoms|permutation", as `tilewright mma` takes them.
#include "inspect/describe.hpp"
#include "support.hpp"
#include "tilewright/target/parse.hpp"

using namespace tilewright;
using namespace tilewright::detail;
using namespace tilewright::explaining;

void fuzz(const std::string& text) {
    if (const CopyAtom atom = find_copy_atom(text.c_str()); atom.exists()) describe_copy(atom);
    accepts([&] { mma_atom(text.c_str()); });

    const auto parts = split(text, "|");
    if (parts.empty()) return;
    TiledMma mma{find_mma(parts[0])};
    require([&] { return mma_atom(id(mma.atom).c_str()) == mma.atom; });
    if (parts.size() == 1) return;
    mma.atoms = evaluate_layout(parts[1]);
    if (parts.size() > 2) mma.permutation = evaluate_tiler(parts[2]);
    MmaStory(mma, checked(mma).shape(), 0).report().text(false);
}
