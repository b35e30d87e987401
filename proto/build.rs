//! Generates the gRPC code with protox, so that building needs no protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const FILE: &str = "tollgate/worker/v1/worker.proto";
    println!("cargo::rerun-if-changed={FILE}");
    tonic_prost_build::configure()
        .bytes(".")
        .generate_default_stubs(true)
        .build_transport(false)
        .skip_debug([".tollgate.worker.v1.ReviewRequest"])
        .compile_fds(protox::compile([FILE], ["."])?)?;
    Ok(())
}
