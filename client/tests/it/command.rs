//! The `vulkhlo` command.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use vulkhlo::{FromRawBytes, Literal, PrimitiveType};

use crate::support::{array, assert_close, assert_mentions, counting};

const MODULE: &str = "HloModule scaled
ENTRY main {
  x.1 = f32[600] parameter(0)
  scale = f32[] parameter(1)
  scales = f32[600] broadcast(scale), dimensions={}
  product = f32[600] multiply(x.1, scales)
  ROOT results = (f32[600], f32[]) tuple(product, scale)
}";

/// A folder with `module.hlo`, and its inputs in `in.npz`.
pub struct Scratch(tempfile::TempDir);

/// What a command printed.
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        fs::write(scratch.path("module.hlo"), MODULE).unwrap();
        scratch.save("in.npz", &[("arr_1", Literal::scalar(-1f32)), ("arr_0", counting(&[600]))]);
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn save(&self, name: &str, arrays: &[(&str, Literal)]) {
        match name.rsplit('.').next() {
            Some("npy") => arrays[0].1.write_npy(self.path(name)),
            Some("npz") => Literal::write_npz(arrays, self.path(name)),
            _ => Literal::write_safetensors(arrays, self.path(name)),
        }
        .unwrap();
    }

    fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_vulkhlo"));
        command.current_dir(self.0.path()).args(line.split(' '));
        command
    }

    #[track_caller]
    pub fn run(&self, line: &str, code: i32) -> Printed {
        finish(&mut self.command(line), code)
    }

    #[track_caller]
    fn assert_holds_the_results(&self, name: &str) {
        let results = Literal::read_npz_by_name(self.path(name), &(), &["arr_0", "arr_1"]).unwrap();
        assert_close(&results[0], &array(&[600], &(1..=600).map(|n| -n as f32).collect::<Vec<_>>()));
        assert_close(&results[1], &Literal::scalar(-1f32));
        fs::remove_file(self.path(name)).unwrap();
    }
}

#[track_caller]
fn finish(command: &mut Command, code: i32) -> Printed {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert_eq!(output.status.code(), Some(code), "{stderr}");
    Printed { stdout, stderr }
}

#[test]
fn grad_adds_gradients_to_the_outputs() {
    let scratch = Scratch::new();
    assert_mentions(
        &scratch.run("run module.hlo -i in.npz -o out.npz --grad 0", 1).stderr,
        &["module.hlo:7", "f32[600]"],
    );
    let loss = "loss = f32[] dot(x.1, product), lhs_contracting_dims={0}, rhs_contracting_dims={0}
                ROOT results = (f32[], f32[]) tuple(loss, scale)";
    let module = MODULE.replace("ROOT results = (f32[600], f32[]) tuple(product, scale)", loss);
    fs::write(scratch.path("module.hlo"), module).unwrap();
    scratch.run("run module.hlo -i in.npz -o out.npz --grad 1,0", 0);
    let results = Literal::read_npz_by_name(scratch.path("out.npz"), &(), &["arr_2", "arr_3"]).unwrap();
    assert_close(&results[0], &Literal::scalar(72_180_100f32));
    assert_close(&results[1], &Literal::vec1(&Vec::from_iter((1..=600).map(|n| -2.0 * n as f32))));
    assert_mentions(&scratch.run("inspect module.hlo --grad 0", 0).stdout, &["output   arr_2  f32[600]"]);
    assert_mentions(&scratch.run("bench module.hlo --grad 2", 1).stderr, &["no input 2"]);
}

#[test]
fn inputs_bind_by_position_or_by_name() {
    let scratch = Scratch::new();
    scratch.save("named.safetensors", &[("x", counting(&[600])), ("spare", counting(&[1]))]);
    scratch.save("scale.npy", &[("", Literal::scalar(-1f32))]);
    scratch.save("data.npy", &[("", counting(&[600]))]);

    scratch.run("run module.hlo --inputs in.npz --output out.npz --device vulkan", 0);
    scratch.assert_holds_the_results("out.npz");
    scratch.run("run module.hlo -i scale.npy -i data.npy -o out.npz --device interpreter", 0);
    scratch.assert_holds_the_results("out.npz");
    let printed = scratch.run("run module.hlo -i scale.npy -i named.safetensors -o out.safetensors", 0);
    assert_mentions(&printed.stderr, &["no parameter takes \"spare\""]);
    scratch.assert_holds_the_results("out.safetensors");
}

#[test]
fn a_failure_names_its_cause_and_writes_nothing() {
    let scratch = Scratch::new();
    let scale = ("scale", Literal::scalar(2f32));
    scratch.save("wide.npz", &[("x", counting(&[600]).convert(PrimitiveType::F64).unwrap()), scale.clone()]);
    scratch.save("short.npz", &[("x", counting(&[2])), scale.clone()]);
    scratch.save("misspelt.npz", &[("ex", counting(&[600])), scale]);
    scratch.save("arr_2.npy", &[("", counting(&[1]))]);
    fs::write(scratch.path("broken.hlo"), MODULE.replace("multiply", "multipy")).unwrap();
    fs::write(scratch.path("two.hlo"), MODULE.replacen("scaled", "scaled, replica_count=2", 1)).unwrap();
    let before = scratch.files();

    for (arguments, words) in [
        ("module.hlo -i wide.npz -o out.npz", &["parameter 0 (x.1)", "f32[600]", "f64[600]", "float32"][..]),
        ("module.hlo -i short.npz -o out.npz", &["expects f32[600], but the input is f32[2]"]),
        ("module.hlo -i misspelt.npz -o out.npz", &["no input is given for parameter 0", "\"ex\""]),
        ("module.hlo -i in.npz -i short.npz -o out.npz", &["given twice", "in.npz", "short.npz"]),
        ("module.hlo -i in.npz -i arr_2.npy -o out.npz", &["takes 2 inputs", "arr_2.npy"]),
        ("module.hlo -i absent.npz -o out.npz", &["absent.npz"]),
        ("module.hlo -i in.npz -o out.npy", &["one array"]),
        ("module.hlo -i in.npz -o out.csv", &["out.csv", ".npz"]),
        ("module.hlo -i in.npz -o absent/out.npz", &["absent/out.npz", "cannot be written"]),
        ("broken.hlo -i in.npz -o out.npz", &["broken.hlo:6:", "multipy"]),
        ("two.hlo -i in.npz -o out.npz", &["--ranks 2"]),
    ] {
        assert_mentions(&scratch.run(&format!("run {arguments} --device interpreter"), 1).stderr, words);
    }
    scratch.run("run module.hlo --inputs in.npz", 2);
    scratch.run("run module.hlo -i in.npz -o out.npz --device cuda", 2);
    assert_eq!(scratch.files(), before);
}

#[test]
fn without_a_driver_only_auto_falls_back() {
    let scratch = Scratch::new();
    let without_driver = |line: &str, code| {
        let hidden = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].map(|name| (name, scratch.path("absent.json")));
        finish(scratch.command(line).envs(hidden), code)
    };
    assert_mentions(&without_driver("run module.hlo -i in.npz -o out.npz", 0).stderr, &["falling back"]);
    scratch.assert_holds_the_results("out.npz");
    let printed = without_driver("run module.hlo -i in.npz -o out.npz --device vulkan", 1);
    assert_mentions(&printed.stderr, &["no Vulkan driver", "help:"]);
    assert!(without_driver("devices", 0).stdout.starts_with("interpreter"));
    assert!(scratch.run("devices", 0).stdout.starts_with("vulkan:0"));
}

#[test]
fn a_device_is_chosen_by_its_number() {
    let scratch = Scratch::new();
    let with = |variable, value, line, code| finish(scratch.command(line).env(variable, value), code);
    with("VULKHLO_DEVICE_COUNT", "2", "run module.hlo -i in.npz -o out.npz --device vulkan:1", 0);
    scratch.assert_holds_the_results("out.npz");
    let beyond = with("VULKHLO_VISIBLE_DEVICES", "0", "bench module.hlo --device vulkan:1", 1);
    assert_mentions(&beyond.stderr, &["no Vulkan device 1", "vulkhlo devices"]);
    assert_mentions(&with("VULKHLO_VISIBLE_DEVICES", "0, 99", "bench module.hlo", 1).stderr, &["[0, 99]"]);
    assert_mentions(&with("VULKHLO_VISIBLE_DEVICES", "gpu", "devices", 1).stderr, &["such as 1,0"]);
    assert_mentions(&with("VULKHLO_DISABLE", "pointers,tensor", "devices", 1).stderr, &["no optional feature"]);
    assert_mentions(&scratch.run("bench module.hlo --device vulkan:x", 2).stderr, &["vulkan:N"]);
}

#[test]
fn selftest_checks_and_times_the_device() {
    let printed = Scratch::new().run("selftest --seed 3", 0).stdout;
    assert_eq!(printed.matches("agrees").count(), 13, "{printed}");
    assert_mentions(&printed, &["driver", "matrices", "TFLOP/s", "GB/s", "dispatch"]);
}

#[test]
fn bench_prints_one_object() {
    let printed = Scratch::new().run("bench module.hlo --device vulkan --runs 4 --json", 0);
    let report: serde_json::Value = serde_json::from_str(&printed.stdout).unwrap();
    let [min, median, first] = ["min_ms", "median_ms", "first_result_ms"].map(|key| report[key].as_f64().unwrap());
    assert!(0.0 < min && min <= median && 0.0 < first);
    assert_eq!((&report["runs"], &report["module"]), (&4.into(), &"scaled".into()));
}

#[test]
fn bench_profiles_the_kernels() {
    let scratch = Scratch::new();
    let printed = scratch.run("bench module.hlo --device vulkan --runs 1 --profile", 0);
    assert_mentions(&printed.stdout, &["GFLOP/s", "GB/s", "fused ops", "total"]);

    let printed = scratch.run("bench module.hlo --device vulkan --runs 1 --json --trace trace.json", 0);
    let report: serde_json::Value = serde_json::from_str(&printed.stdout).unwrap();
    let trace: serde_json::Value = serde_json::from_slice(&fs::read(scratch.path("trace.json")).unwrap()).unwrap();
    assert_eq!(trace["traceEvents"][0]["name"].as_str().unwrap(), report["profile"][0]["kernel"]);
    assert_mentions(&scratch.run("bench module.hlo --device interpreter --runs 1 --profile", 1).stderr, &["Vulkan"]);
}

#[test]
fn tuning_reports_and_keeps_the_results_right() {
    let scratch = Scratch::new();
    let printed = scratch.run("run module.hlo -i in.npz -o out.npz --device vulkan --tune=1", 0);
    assert_mentions(&printed.stderr, &["schedules"]);
    scratch.assert_holds_the_results("out.npz");
    let printed = scratch.run("bench --tune module.hlo --device vulkan --runs 1 --json", 0);
    assert_mentions(&printed.stdout, &[r#""first_result_ms":null"#]);
    assert_mentions(&scratch.run("bench module.hlo --tune=-1", 2).stderr, &["seconds"]);
}

#[test]
fn inspect_describes_and_converts() {
    let scratch = Scratch::new();
    let printed = scratch.run("inspect module.hlo --device vulkan --svg arena.svg", 0);
    assert_mentions(&printed.stdout, &["arr_0  f32[600]  x.1", "1 multiply", "kernels", "arena"]);
    assert_mentions(&fs::read_to_string(scratch.path("arena.svg")).unwrap(), &["<svg"]);
    for format in ["hlo", "pb", "pbtxt", "stablehlo"] {
        scratch.run(&format!("inspect module.hlo --emit {format} --output converted"), 0);
        scratch.run("run converted -i in.npz -o out.npz --device interpreter", 0);
        scratch.assert_holds_the_results("out.npz");
    }
}

#[test]
fn inspect_compiles_for_a_built_in_target_with_no_driver() {
    let scratch = Scratch::new();
    let run = |arguments: &str, status| {
        let mut command = scratch.command(&format!("inspect module.hlo {arguments}"));
        finish(command.env("VK_DRIVER_FILES", "none").env("VK_ICD_FILENAMES", "none"), status)
    };
    assert_mentions(&run("--target AMD", 0).stdout, &["RDNA3", "kernels  1, in 1 dispatches", "arena    0 bytes"]);
    assert_mentions(&run("--target android --emit plan", 0).stdout, &["k0 map: b0 b1 -> b2", "ops: product"]);
    assert_mentions(&run("--target nvidia --emit shaders", 0).stdout, &["slot2: f32 written", "f32 = Mul"]);
    assert_mentions(&run("--target voodoo", 2).stderr, &["nvidia, amd, intel, apple, android"]);
}

/// The command must end as if `SIGPIPE` had ended it.
#[track_caller]
fn assert_ends_quietly(command: &mut Command) {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(finish(command.stdout(writer), 141).stderr, "");
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    // Another test's child process may hold the pipe open for a moment, so these print more than a pipe can hold.
    let scratch = Scratch::new();
    fs::write(scratch.path("long.hlo"), MODULE.replace("product", &"long_name".repeat(20_000))).unwrap();
    assert_ends_quietly(&mut scratch.command("inspect long.hlo --emit hlo"));
    if cfg!(unix) {
        fs::write(scratch.path("large.hlo"), "HloModule m ENTRY e { ROOT x = s32[99999] iota(), iota_dimension=0 }")
            .unwrap();
        assert_ends_quietly(&mut scratch.command("run large.hlo -o /dev/stdout --device interpreter"));
        assert_ends_quietly(&mut scratch.command("launch -n 2 -- yes"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_standard_output_is_an_error() {
    let (scratch, full) = (Scratch::new(), fs::File::create("/dev/full").unwrap());
    let printed = finish(scratch.command("inspect module.hlo --emit hlo").stdout(full), 1);
    assert_mentions(&printed.stderr, &["error: standard output"]);
}

#[cfg(unix)]
#[test]
fn a_full_disk_leaves_the_old_file_whole() {
    let scratch = Scratch::new();
    for name in ["out.npz", "out.safetensors"] {
        fs::write(scratch.path(name), "old").unwrap();
        let before = scratch.files();
        let script = format!("ulimit -f 1; exec \"$0\" run module.hlo -i in.npz -o {name} --device interpreter");
        let mut shell = Command::new("sh");
        shell.current_dir(scratch.0.path()).args(["-c", &script, env!("CARGO_BIN_EXE_vulkhlo")]);
        let stderr = finish(&mut shell, 1).stderr;
        assert_mentions(&stderr, &[name, "cannot be written"]);
        assert_eq!((stderr.lines().count(), scratch.files()), (1, before));
        assert_eq!(fs::read(scratch.path(name)).unwrap(), b"old");
    }
}

#[cfg(unix)]
#[test]
#[allow(unsafe_code)]
fn ctrl_c_leaves_the_old_file_whole() {
    use std::io::Write;
    use std::os::unix::process::CommandExt;
    use std::process::Stdio;

    // Whatever this process has inherited, the command starts with Ctrl-C at its default, or ignored as after `&`.
    for (action, signal) in [(libc::SIG_DFL, "INT"), (libc::SIG_IGN, "TERM")] {
        let scratch = Scratch::new();
        fs::write(scratch.path("out.npz"), "old").unwrap();
        let mut command = scratch.command("run /dev/stdin -i in.npz -o out.npz --device interpreter");
        // SAFETY: `signal` may be called between fork and exec.
        unsafe {
            command.pre_exec(move || {
                libc::signal(libc::SIGINT, action);
                Ok(())
            })
        };
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // Once it has taken more than a pipe holds, it is running, and waits for the rest.
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(&[b' '; 1 << 21]).unwrap();
        finish(Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]), 0);

        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(130), &b"error: interrupted\n"[..]));
        assert_eq!(fs::read(scratch.path("out.npz")).unwrap(), b"old");
        assert_eq!(scratch.files(), ["in.npz", "module.hlo", "out.npz"]);
    }
}

#[cfg(unix)]
#[test]
fn output_goes_through_links_and_into_devices() {
    let scratch = Scratch::new();
    fs::write(scratch.path("real.npz"), "old").unwrap();
    std::os::unix::fs::symlink("real.npz", scratch.path("link.npz")).unwrap();
    scratch.run("run module.hlo -i in.npz -o link.npz --device interpreter", 0);
    scratch.assert_holds_the_results("real.npz");
    assert!(scratch.run("run module.hlo -i in.npz -o /dev/stdout --device interpreter", 0).stdout.starts_with("PK"));
}

const SUM_OVER_RANKS: &str = "HloModule total
add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT sum = f32[] add(a, b)
}
ENTRY main {
  x = f32[2] parameter(0)
  total = f32[2] all-reduce(x), to_apply=add
  ROOT rest = f32[2] subtract(total, x)
}";

#[test]
fn ranks_take_and_give_the_entries_of_a_leading_axis() {
    let scratch = Scratch::new();
    fs::write(scratch.path("module.hlo"), SUM_OVER_RANKS).unwrap();
    scratch.save("x.npy", &[("", counting(&[3, 2]))]);
    for comm in ["threads", "processes"] {
        scratch.run(&format!("run module.hlo -i x.npy -o {comm}.npy --ranks 3 --comm {comm}"), 0);
        let result = Literal::read_npy(scratch.path(&format!("{comm}.npy")), &()).unwrap();
        assert_close(&result, &array(&[3, 2], &[8f32, 10.0, 6.0, 8.0, 4.0, 6.0]));
    }
    let printed = scratch.run("run module.hlo -i x.npy -o out.npy --ranks 2 --comm processes", 1);
    assert_mentions(&printed.stderr, &["expects f32[2] on each of 2 ranks, but the input is f32[3,2]", "numpy.stack"]);
    let printed = finish(
        scratch
            .command("run module.hlo -i x.npy -o out.npy --ranks 3 --comm mpi")
            .env("PATH", "")
            .env_remove("VULKHLO_MPIRUN"),
        1,
    );
    assert_mentions(&printed.stderr, &["no `mpirun`", "install Open MPI or MPICH"]);
    for usage in ["--ranks 0", "--ranks 2 --comm pigeons", "--comm processes"] {
        scratch.run(&format!("run module.hlo -i x.npy -o out.npy {usage}"), 2);
    }
}

#[test]
#[cfg(unix)]
fn launch_labels_output_and_names_the_rank_that_fails() {
    let launch =
        |script: &str, code| finish(Scratch::new().command("launch -n 2 -- sh -c").current_dir("/").arg(script), code);
    let printed = launch("echo $RANK of $WORLD_SIZE; echo note >&2", 0);
    assert_mentions(&printed.stdout, &["[rank 0] 0 of 2\n", "[rank 1] 1 of 2\n"]);
    assert_mentions(&printed.stderr, &["[rank 1] note\n"]);
    assert_mentions(&launch("[ $RANK = 0 ] && sleep 600; exit 7", 1).stderr, &["rank 1 failed (exit status: 7)"]);
}

#[test]
fn the_manuals_examples_run() {
    let (scratch, root) = (Scratch::new(), PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(".."));
    fs::create_dir(scratch.path("examples")).unwrap();
    for module in ["examples/ramp.hlo", "examples/normalize.hlo"] {
        fs::copy(root.join(module), scratch.path(module)).unwrap();
    }
    let manual = fs::read_to_string(root.join("docs/command.md")).unwrap();
    for line in manual.lines().filter_map(|line| line.strip_prefix("vulkhlo ")) {
        scratch.run(line, 0);
    }
    let unit_rows = Literal::read_npy(scratch.path("y.npz"), &()).unwrap().to_vec::<f32>().unwrap();
    assert_close(&Literal::scalar(unit_rows.iter().map(|x| x * x).sum::<f32>()), &Literal::scalar(4f32));
}
