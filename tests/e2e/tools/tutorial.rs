//! Runs `docs/tutorial.md`. A `sh` block is run, and must print each line of the `text` block after it. It must exit
//! with 0, unless it ends in the comment `# Exits with 1.`

use std::path::Path;
use std::process::Command;

use tollgate_rig::{Cluster, Process, eventually, free_port};

use super::{ROOT, feed};
use crate::site;

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn the_tutorial_works_as_written() {
    let (site, cluster, port) = (site(&[]), Cluster::start().await, free_port());
    let manual = std::fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap();
    let manual = manual.replace("127.0.0.1:8443", &format!("127.0.0.1:{port}"));
    let programs = Path::new(env!("CARGO_BIN_EXE_tollgate")).parent().unwrap().display();
    let shell = |script: &str| {
        let mut command = Command::new("bash");
        command.args(["-e", "-o", "pipefail", "-c", script]).current_dir(site.path("")).env("HOME", site.path(""));
        command.env("KUBECONFIG", cluster.kubeconfig("admin").strip_prefix("--kubeconfig=").unwrap());
        command
            .env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()))
            .env("TOLLGATE_OPS_LISTEN", "127.0.0.1:0");
        command
    };
    let blocks: Vec<_> = manual.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect();
    let (mut server, mut compared) = (None, 0);
    for (i, (_, script)) in blocks.iter().enumerate().filter(|(_, (language, _))| *language == "sh") {
        if script.starts_with("tollgate serve") {
            server = Some(Process::start(&mut shell(&format!("exec {script}"))));
            let registration = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/tollgate";
            eventually("it has registered", async || cluster.get(registration).await.status == 200).await;
            continue;
        }
        let shown = blocks.get(i + 1).filter(|(language, _)| *language == "text").map_or("", |(_, text)| text);
        compared += shown.lines().count();
        feed(&mut shell(script), "")
            .gives(script.ends_with("# Exits with 1.\n").into(), &shown.lines().collect::<Vec<_>>());
    }
    assert!(compared > 10);
    server.unwrap().assert_running();
}
