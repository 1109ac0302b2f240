//! Builds libtilewright.so with CMake, and links to it.
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn setting(name: &str) -> Option<String> {
    println!("cargo:rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn run(cmake: &mut Command) {
    let status = cmake.status().expect("tilewright needs cmake on PATH");
    assert!(status.success(), "{cmake:?} failed");
}

/// Returns the folder that holds the library.
fn build() -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for part in ["CMakeLists.txt", "cmake", "include", "src"] {
        println!("cargo:rerun-if-changed={}", source.join(part).display());
    }
    // The targets stay text. As a number, 120a would lose its suffix, and with it the FP4 kernels.
    let targets = setting("TILEWRIGHT_ARCHS").or(setting("CUDA_COMPUTE_CAP"));
    for read_by_cmake in ["CUDAARCHS", "TORCH_CUDA_ARCH_LIST"] {
        setting(read_by_cmake);
    }
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    run(Command::new("cmake")
        .arg("-S")
        .arg(&source)
        .arg("-B")
        .arg(&folder)
        .arg(format!(
            "-DTILEWRIGHT_ARCHS={}",
            targets.unwrap_or_default()
        )));
    run(Command::new("cmake")
        .arg("--build")
        .arg(&folder)
        .args(["--target", "tilewright_c", "--parallel"])
        .arg(env::var("NUM_JOBS").unwrap()));
    folder.join("src/c")
}

fn main() {
    let folder = setting("TILEWRIGHT_LIB_DIR").map_or_else(build, PathBuf::from);
    let folder = folder.canonicalize().expect("the library's folder");
    println!("cargo:rustc-link-search=native={}", folder.display());
    println!("cargo:rustc-link-lib=dylib=tilewright");
    println!("cargo:rustc-link-arg=-Wl,-rpath,{}", folder.display());
}
