//! Finds Tiercel's library: in `TIERCEL_LIB_DIR`, or else where pkg-config says.

use std::env;
use std::process::Command;

fn library_folder() -> Option<String> {
    if let Ok(folder) = env::var("TIERCEL_LIB_DIR") {
        return Some(folder);
    }
    let answer = Command::new("pkg-config").args(["--variable=libdir", "tiercel-core"]).output().ok()?;
    answer.status.success().then(|| String::from_utf8_lossy(&answer.stdout).trim().replace("\\ ", " "))
}

fn main() {
    println!("cargo:rerun-if-env-changed=TIERCEL_LIB_DIR");
    println!("cargo:rerun-if-env-changed=PKG_CONFIG_PATH");
    let folder = library_folder().expect(
        "Tiercel's library was not found; install it, and set PKG_CONFIG_PATH to the folder of tiercel-core.pc or \
         TIERCEL_LIB_DIR to that of libtiercel_core.so",
    );
    println!("cargo:rustc-link-search=native={folder}");
    println!("cargo:rustc-link-lib=dylib=tiercel_core");
    // This reaches only the crate's own tests and examples. A dependent's build script gets DEP_TIERCEL_CORE_LIB_DIR.
    println!("cargo:rustc-link-arg=-Wl,-rpath,{folder}");
    println!("cargo:lib_dir={folder}");
}
