//! Compiles the `.proto` files with `protox`, so that building needs no `protoc`.

/// The calls whose requests hold a list of paths or attempts.
const LONG_CALLS: [&str; 4] = [
    "LocateMany",
    "Concat",
    "ReportFetchFailure",
    "RecordVerdict",
];

/// Ties each request type to its route and reply, in place of generated clients and servers.
struct CallImpls;

impl prost_build::ServiceGenerator for CallImpls {
    fn generate(&mut self, service: prost_build::Service, code: &mut String) {
        for method in &service.methods {
            let shape = if method.client_streaming {
                "Duplex"
            } else {
                "Call"
            };
            let path = format!(
                "/{}.{}/{}",
                service.package, service.proto_name, method.proto_name
            );
            let (request, reply) = (&method.input_type, &method.output_type);
            let is_pure = shape == "Call"
                && method.options.idempotency_level().as_str_name() == "NO_SIDE_EFFECTS";
            let reads_only = if is_pure {
                "const READS_ONLY: bool = true;"
            } else {
                ""
            };
            let is_long = LONG_CALLS.contains(&method.proto_name.as_str());
            let limit = if is_long {
                "const SIZE_LIMIT: usize = 16 << 20;"
            } else {
                ""
            };
            let items = format!(
                "type Reply = {reply}; const PATH: &'static str = {path:?}; {reads_only} {limit}"
            );
            *code += &format!("impl crate::{shape} for {request} {{ {items} }}\n");
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let names = [
        "fs",
        "datanode",
        "jobs",
        "live_jobs",
        "hadoop_transfer",
        "hadoop_rpc",
        "hadoop_client",
    ];
    let files = protox::compile(names.map(|name| format!("{name}.proto")), ["proto"])?;
    let mut config = prost_build::Config::new();
    for id in [
        "BlockId",
        "Stamp",
        "InodeId",
        "NodeId",
        "JobId",
        "AttemptId",
    ] {
        config.extern_path(format!(".sengi.ids.{id}"), format!("crate::{id}"));
    }
    config.boxed(".sengi.jobs.TrackerOrder.order.launch");
    config
        .btree_map(["."])
        .service_generator(Box::new(CallImpls))
        .compile_fds(files)?;
    Ok(())
}
