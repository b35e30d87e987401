//! What a recording leaves out, and what becomes of it on a full disk.

use std::fs;
use std::io::Write;
use std::process::Command;

use serde_json::json;
use tollgate_rig::eventually;
use tollgate_rig::fixtures::*;

use super::replay::{recorder, stop};
use super::{on, run, secret};
use crate::{assert_contains, site};

const PLANTED: &str = "planted-0451";

#[tokio::test]
async fn commands_urls_and_credentials_are_not_recorded_and_replay_says_what_it_cannot_judge() {
    let execs = on("", &["CONNECT"], &["pods/exec"]);
    let any = validating("any", "true", on("*", &["*"], &["*/*"]));
    let site = site(&[any.clone(), validating("no-mysql", "!('mysql' in object.command)", execs.clone())]);
    let server = recorder(&site, &[]).await;
    let request = |operation: &str, resource: &str, subresource: &str, object| {
        let request = json!({"operation": operation, "resource": {"resource": resource}, "subResource": subresource});
        let mut review = with(create(&pod("web")), json!({"request": request}));
        review["request"]["object"] = object;
        review
    };
    let exec = json!({"kind": "PodExecOptions", "container": "shell", "tty": true, "command": ["mysql", PLANTED]});
    let signing = request("CREATE", "certificatesigningrequests", "", json!({"spec": {"extra": {"token": [PLANTED]}}}));
    let token_review = request("CREATE", "tokenreviews", "", json!({"spec": {"token": PLANTED}}));
    let in_group = |group: &str, review| with(review, json!({"request": {"resource": {"group": group}}}));
    assert_contains(denial(&server.validate(&request("CONNECT", "pods", "exec", exec)).await), "no-mysql");
    for review in [
        request(
            "CONNECT",
            "nodes",
            "proxy",
            json!({"kind": "NodeProxyOptions", "path": format!("/a?token={PLANTED}")}),
        ),
        request("CREATE", "serviceaccounts", "token", json!({"kind": "TokenRequest", "status": {"token": PLANTED}})),
        in_group("certificates.k8s.io", signing),
        in_group("authentication.k8s.io", token_review),
        create(&custom("Wrapper", "db", json!({"manifest": secret("db", PLANTED)}))),
        create(&with(secret("db", "x"), json!({"stringdata": {"key": PLANTED}}))),
    ] {
        assert_eq!(denial(&server.validate(&review).await), "");
    }
    stop(server).await;
    run(&site, "recording recording").gives(0, &["\"shell\"", "\"withheld\":[\"command\"]"]).lacks(PLANTED);
    let expected =
        ["its command was not recorded", "6 reviews: 0 changed, 0 newly denied, 0 newly allowed, 1 undecided"];
    run(&site, "replay recording").gives(2, &expected).gives(2, &["6 of the reviews were recorded without"]);

    site.write_documents("policies.yaml", &[any, validating("no-terminal", "!object.tty", execs)]);
    run(&site, "replay recording").gives(1, &["no-terminal says no"]);
}

#[tokio::test]
#[ignore = "needs unshare"]
async fn a_full_disk_costs_no_recorded_review_and_recording_resumes_when_there_is_room() {
    let site = site(&[validating("any", "true", json!({}))]);
    let disk = site.path("disk");
    fs::create_dir(&disk).unwrap();
    let serve = site.command("serve", &[&format!("--record={}/recording", disk.display())]);
    let script = r#"mount -t tmpfs -o size=256k tmpfs "$0" && echo $$ >"$0.pid" && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(&disk);
    command.arg(serve.get_program()).args(serve.get_args());
    command.envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let server = site.spawn_command(&mut command).await;
    server.wait_until_ready().await;
    // The small disk is mounted only for the server.
    let pid = fs::read_to_string(site.path("disk.pid")).unwrap();
    let disk = format!("/proc/{}/root{}", pid.trim(), disk.display());
    let (folder, filler) = (format!("{disk}/recording"), format!("{disk}/filler"));
    let files =
        || Vec::from_iter(fs::read_dir(&folder).unwrap().map(|it| fs::read_to_string(it.unwrap().path()).unwrap()));
    let send = async |name: &str| {
        let heavy = with(pod(name), json!({"metadata": {"annotations": {"a": "x".repeat(10_000)}}}));
        assert_eq!(denial(&server.validate(&create(&heavy)).await), "");
    };
    let mut dropped = 0.0;
    for (kept, name) in ["before", "after"].into_iter().enumerate() {
        let recorded = files();
        fs::File::create(&filler).unwrap().write_all(&[0; 512 << 10]).unwrap_err();
        for _ in 0..3 {
            send("lost").await;
            dropped += 1.0;
            server.wait_for_metric("tollgate_log_dropped_lines_total", &["recording"], dropped).await;
        }
        assert_eq!(files(), recorded);
        fs::remove_file(&filler).unwrap();
        send(name).await;
        eventually("the review is recorded", async || files().concat().matches('\n').count() == kept + 1).await;
    }
    run(&site, &format!("replay {folder}")).gives(0, &["2 reviews: 0 changed"]).lacks("cut short");
}
