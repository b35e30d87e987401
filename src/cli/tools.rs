//! The commands and flags of the tools for policy authors.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Subcommand};
use tollgate_policy::matching::Operation;
use tollgate_tools::Format;
use tollgate_value::duration;

use super::Plugins;
use super::adoption::Adoption;
use super::lookups::Lookups;

/// This is one of the commands for policy authors.
#[derive(Subcommand)]
pub enum Tool {
    /// Judge manifests: mutation, validation and quota. Exit 0 if all are allowed, 1 if one is denied, 2 if one cannot be judged
    #[command(after_help = "\
Examples:
  tollgate check --policies ./policies ./manifests
  helm template shop ./chart | tollgate check --policies ./policies --namespace shop -
  tollgate check --policies ./policies --old live.yaml --user alice --explain new.yaml")]
    Check(Check),
    /// Run suites: tollgate's PolicyTest, gator's Suite and Kyverno's Test. Exit 0 only if some cases ran and all passed
    #[command(after_help = "\
Examples:
  tollgate test ./policies
  tollgate test --output junit ./policies >report.xml")]
    Test(Test),
    /// Find mistakes in policies. Exit 0 if there is none, 1 if there is, 2 if a file does not load
    #[command(after_help = "\
Examples:
  tollgate lint ./policies")]
    Lint(Lint),
    /// Print Gatekeeper's, Kyverno's and native policies as AdmissionPolicies. Exit 2 if one cannot be converted
    #[command(after_help = "\
Examples:
  tollgate convert ./policies | kubectl apply -f -
  kubectl get constrainttemplates,constraints -o yaml | tollgate convert --audit -")]
    Convert {
        /// Files and folders of policies; `-` is standard input
        #[arg(value_name = "PATH", required_unless_present = "policies")]
        paths: Vec<PathBuf>,
        /// The same as PATH
        #[arg(long, value_name = "PATH")]
        policies: Vec<PathBuf>,
        /// Make every validation only audit and leave out mutations, to run beside the old engine
        #[arg(long)]
        audit: bool,
    },
    /// Judge the objects that a cluster already has. Exit 0 if none breaks a policy, 1 if one does, 2 if one cannot be judged
    #[command(after_help = "\
Examples:
  tollgate audit
  tollgate audit --policies new.yaml --policy trusted-registries --namespace shop")]
    Audit(Audit),
    /// List what policies would create, change and delete in a cluster. Exit 0 if all of it could be done, 1 if something is
    /// in the way, 2 if something cannot be told
    #[command(after_help = "\
Examples:
  tollgate plan --policies cleanup.yaml
  tollgate plan --adopt kyverno --policy add-networkpolicy --output json")]
    Plan(Plan),

    /// List the stored objects on which tollgate and the old engine's audit disagree. Exit 0 if there is none, 1 if there is,
    /// 2 if something cannot be compared
    #[command(after_help = "\
Examples:
  tollgate compare
  tollgate compare --adopt kyverno --exception-namespaces kyverno --output json")]
    Compare(Audit),
    /// Tell which recorded decisions other policies would change. Exit 0 if none, 1 if some, 2 if one cannot be judged
    #[command(after_help = "\
Examples:
  tollgate replay --policies ./policies ./recording
  tollgate replay --kubeconfig ~/.kube/config --policies changed.yaml recording.jsonl")]
    Replay(Replay),
    /// Print a gateway's recording, which is the way to get it out of a pod
    #[command(after_help = "\
Examples:
  tollgate recording /var/lib/tollgate/recording >recording.jsonl")]
    Recording {
        /// The folder of --record
        #[arg(value_name = "DIR", required = true)]
        paths: Vec<PathBuf>,
    },
}

/// These are the flags of `tollgate check`.
#[derive(Args)]
#[command(group(ArgGroup::new("some").args(["policies", "kubeconfig", "context", "in_cluster", "enable_admission_plugins"]).required(true).multiple(true)))]
pub struct Check {
    /// Files and folders of manifests; `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub policies: Policies,
    /// The namespace of objects that name none
    #[arg(long, short, value_name = "NAME", default_value = "default", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub namespace: String,
    #[command(flatten)]
    pub assumed: Assumed,
    /// Who sends the objects
    #[arg(long, visible_alias = "as", value_name = "NAME", default_value = "tollgate-user")]
    pub user: String,
    /// A group of the user; repeatable
    #[arg(long, visible_alias = "as-group", value_name = "NAME")]
    pub group: Vec<String>,
    /// What is done with the objects [default: UPDATE for those in --old, else CREATE]
    #[arg(long, ignore_case = true, value_parser = operations())]
    pub operation: Option<Operation>,
    /// The objects as they are stored now, matched by kind, namespace and name; repeatable
    #[arg(long, visible_alias = "old-object", value_name = "PATH")]
    pub old: Vec<PathBuf>,
    /// Go through this subresource of each object
    #[arg(long, value_parser = ["scale", "status", "ephemeralcontainers", "resize", "exec", "attach", "portforward", "eviction"])]
    pub subresource: Option<String>,
    /// Tell why each policy matched or not, and its time
    #[arg(long)]
    pub explain: bool,
    #[command(flatten)]
    pub output: Output,
}

/// These are the flags of `tollgate test`.
#[derive(Args)]
pub struct Test {
    /// Files and folders with suites
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    /// The policies of the suites that name none; repeatable [default: the suite's folder]
    #[arg(long, value_name = "PATH")]
    pub policies: Vec<PathBuf>,
    #[command(flatten)]
    pub budget: Budget,
    #[command(flatten)]
    pub _offline: Offline,
    #[command(flatten)]
    pub output: Output,
}

/// These are the flags of `tollgate lint`.
#[derive(Args)]
pub struct Lint {
    /// Files and folders of policies; `-` is standard input
    #[arg(value_name = "PATH", required_unless_present = "policies")]
    pub paths: Vec<PathBuf>,
    /// The same as PATH
    #[arg(long, value_name = "PATH")]
    pub policies: Vec<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

/// These are the flags of `tollgate audit` and `tollgate compare`.
#[derive(Args)]
pub struct Audit {
    #[command(flatten)]
    pub policies: Policies,
    /// Run only the policies of these names
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub policy: Vec<String>,
    /// Judge only the objects in this namespace
    #[arg(long, short, value_name = "NAME")]
    pub namespace: Option<String>,
    /// Leave these namespaces out
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub exempt_namespaces: Vec<String>,
    /// How to write the report
    #[arg(long, short, visible_alias = "format", value_name = "FORMAT", default_value = "text", value_parser = formats(5))]
    pub output: Format,
}

/// These are the flags of `tollgate plan`.
#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    pub policies: Policies,

    /// Plan only the policies of these names
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub policy: Vec<String>,

    /// Leave these namespaces out, besides those that an installed tollgate does
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub exempt_namespaces: Vec<String>,

    /// How to write the report
    #[arg(long, short, visible_alias = "format", value_name = "FORMAT", default_value = "text", value_parser = formats(2))]
    pub output: Format,
}

/// These are the flags of `tollgate replay`.
#[derive(Args)]
pub struct Replay {
    /// Recordings: files, and folders of --record; `-` is standard input
    #[arg(value_name = "RECORDING", required = true)]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub policies: Policies,
    #[command(flatten)]
    pub assumed: Assumed,
    /// How to write the report
    #[arg(long, short, visible_alias = "format", value_name = "FORMAT", default_value = "text", value_parser = formats(2))]
    pub output: Format,
}

/// These flags say where a tool takes its policies from.
#[derive(Args)]
#[group(skip)]
pub struct Policies {
    /// A file or folder of policies, and of the Namespaces and params that they read; repeatable
    #[arg(long, short, env = "TOLLGATE_POLICIES", value_name = "PATH", value_delimiter = ';')]
    pub policies: Vec<PathBuf>,
    /// Take policies, Namespaces and params from this cluster too. Only `audit`, `plan` and `compare` look for a kubeconfig by themselves
    #[arg(long, env = "TOLLGATE_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// Use the cluster that this pod runs in
    #[arg(long, env = "TOLLGATE_IN_CLUSTER", conflicts_with_all = ["kubeconfig", "context"])]
    pub in_cluster: bool,
    #[command(flatten)]
    pub budget: Budget,
    #[command(flatten, next_help_heading = "Adoption")]
    pub adoption: Adoption,
    #[command(flatten, next_help_heading = "Admission plugins")]
    pub plugins: Plugins,
    #[command(flatten, next_help_heading = "Lookups")]
    pub offline: Offline,
    #[command(flatten, next_help_heading = "Lookups")]
    pub lookups: Lookups,
}

/// This flag keeps a tool from the network, apart from a cluster that it is given.
#[derive(Args)]
#[group(skip)]
pub struct Offline {
    /// Make no call to a registry or a service, as `test` never does. A policy that needs one cannot judge
    #[arg(long, env = "TOLLGATE_OFFLINE")]
    pub offline: bool,
}

/// This flag limits the time that a tool gives each request.
#[derive(Args)]
#[group(skip)]
pub struct Budget {
    /// How long the policies may take for one object
    #[arg(long, env = "TOLLGATE_BUDGET", value_name = "DURATION", default_value = "2s", value_parser = duration::parse_positive)]
    pub budget: Duration,
}

/// This flag says what a tool assumes of a Namespace that it does not know.
#[derive(Args)]
#[command(next_help_heading = None::<&str>)]
pub struct Assumed {
    /// Take any namespace that is not known to have these labels; may be empty
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = labels)]
    pub namespace_labels: Option<Labels>,
}

/// These are labels as a flag gives them.
#[derive(Clone)]
pub struct Labels(pub Vec<(String, String)>);

/// This flag chooses the form of a tool's results.
#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = None::<&str>)]
pub struct Output {
    /// How to write the report
    #[arg(long, short, visible_alias = "format", value_name = "FORMAT", default_value = "text", value_parser = formats(4))]
    pub output: Format,
}

/// The first `count` of them.
fn formats(count: usize) -> impl TypedValueParser<Value = Format> {
    const ALL: [(&str, Format); 5] = [
        ("text", Format::Text),
        ("json", Format::Json),
        ("junit", Format::Junit),
        ("sarif", Format::Sarif),
        ("html", Format::Html),
    ];
    let find =
        |name: String| ALL.into_iter().find(|(own, _)| *own == name).map(|(_, format)| format).ok_or("no such format");
    PossibleValuesParser::new(ALL[..count].iter().map(|(name, _)| *name)).try_map(find)
}

fn operations() -> impl TypedValueParser<Value = Operation> {
    let names = PossibleValuesParser::new(["CREATE", "UPDATE", "DELETE", "CONNECT"]);
    names.try_map(|name| Operation::from_name(&name.to_uppercase()).ok_or("no such operation"))
}

fn labels(text: &str) -> Result<Labels, &'static str> {
    let pairs = text.split(',').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('='));
    let pairs = pairs.map(|pair| pair.map(|(key, value)| (key.to_owned(), value.to_owned())));
    pairs.collect::<Option<_>>().map(Labels).ok_or("expected KEY=VALUE pairs, with commas between them")
}
