//! The manual's `docker build`, on a machine that has Docker and reaches no registry.
//!
//! The two images that the Dockerfile starts from are made here, under their names. Both are Debian's
//! base system. One has a C compiler, this test's Rust and the crates. In the other, apt can install Python.

use sengi_integration::manual::{in_checkout, inline_code, publish_source};
use sengi_integration::{Run, repository};

use crate::machine::{Machine, prepared, unpack};

/// Cargo finds the settings in `/.cargo` from any folder of the image.
const ADD_RUST: &str = r#"
    toolchain=$(rustc --print sysroot)
    cp -aL "$toolchain/bin" "$toolchain/lib" "$IMAGE/usr/local"
    cargo vendor --locked --quiet "$IMAGE/crates"
    mkdir "$IMAGE/.cargo"
    printf 'source.crates-io.replace-with = "here"\nsource.here.directory = "/crates"\n' >"$IMAGE/.cargo/config.toml""#;

fn make_base_images(machine: &Machine) {
    let dockerfile = std::fs::read_to_string(repository().join("deploy/Dockerfile")).unwrap();
    let names: Vec<&str> = dockerfile
        .lines()
        .filter_map(|line| line.strip_prefix("FROM ")?.split(' ').next())
        .collect();
    let [rust, debian] = names.try_into().unwrap();
    let least_rust = env!("CARGO_PKG_RUST_VERSION");
    assert_eq!(rust, format!("rust:{least_rust}-bookworm"));
    assert_eq!(debian, "debian:bookworm-slim");

    let image = machine.path("/root/rust");
    unpack("compiler", &image);
    in_checkout(ADD_RUST).env("IMAGE", image).ok();
    machine.copy_in(&prepared("slim/root.tar"), "/root/slim.tar");
    let import =
        format!("tar -C rust -c . | docker import - {rust}; docker import slim.tar {debian}");
    machine.shell(&import).ok();
}

/// Leaves the source in `/root/source`, and returns the name of its image.
pub fn build_image(machine: &Machine) -> String {
    make_base_images(machine);
    publish_source(&machine.path("/root/source"));
    let build = inline_code("docs/hosts.md", "docker build");
    machine.shell(&format!("cd source; {build}")).ok();
    format!("sengi:{}", env!("CARGO_PKG_VERSION"))
}
