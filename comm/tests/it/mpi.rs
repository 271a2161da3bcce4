//! The scenarios through Open MPI and MPICH, whose folders `VULKHLO_TEST_OPEN_MPI` and `VULKHLO_TEST_MPICH` give.

use std::env;

use vulkhlo_comm::CommunicationBackend::{MPI, Processes};
use vulkhlo_comm::{CommunicationBackend, ErrorKind};

use crate::harness::{assert_error, eventually, in_parallel};
use crate::worker::{Workers, is_running, signal};
use crate::{backends, scenarios};

const OPEN_MPI: &str = "VULKHLO_TEST_OPEN_MPI";
const MPICH: &str = "VULKHLO_TEST_MPICH";

fn folder(implementation: &str) -> String {
    env::var(implementation).unwrap_or_else(|_| panic!("{implementation} is not set: run `cargo xtask test`"))
}

fn workers(implementation: &str, role: &str, backend: CommunicationBackend) -> Workers {
    Workers::new(role, backend).with("VULKHLO_MPIRUN", format!("{}/bin/mpirun", folder(implementation)))
}

fn assert_same_bits_as_threads(workers: &Workers) {
    workers.launcher(3).run_with_mpi().unwrap();
    let digests = in_parallel(backends::threads(3), |mut comm| scenarios::rounding_digest(&mut comm).to_string());
    assert_eq!(digests, [0, 1, 2].map(|rank| workers.report("digest", rank)));
}

fn check(implementation: &str) {
    assert_same_bits_as_threads(&workers(implementation, "digest", MPI));
    assert_same_bits_as_threads(&workers(implementation, "digest", Processes));
    workers(implementation, "faults", MPI).launcher(4).run_with_mpi().unwrap();

    let busy = workers(implementation, "busy", MPI);
    std::thread::scope(|scope| {
        scope.spawn(|| signal("KILL", &[0, 1].map(|rank| busy.report("id", rank))[1]));
        assert_error(busy.launcher(2).run_with_mpi(), ErrorKind::RankLost, &["the MPI job failed"]);
    });
    eventually("the other rank ended", || !is_running(&busy.report("id", 0)));
}

#[test]
#[ignore = "needs Open MPI"]
fn open_mpi() {
    check(OPEN_MPI);
}

#[test]
#[ignore = "needs MPICH"]
fn mpich() {
    check(MPICH);
}

#[test]
#[ignore = "needs MPICH 5"]
fn the_standard_interface() {
    let library = format!("{}/lib/libmpi_abi.so.1", folder(MPICH));
    assert_same_bits_as_threads(&workers(MPICH, "digest", MPI).with("VULKHLO_MPI_LIBRARY", library));
}

#[test]
#[ignore = "needs MPICH"]
fn a_library_that_does_not_match_the_launcher_is_noticed() {
    let workers = Workers::new("join", MPI).with("VULKHLO_MPI_LIBRARY", format!("{}/lib/libmpi.so.12", folder(MPICH)));
    workers.command().env("OMPI_COMM_WORLD_RANK", "1").env("OMPI_COMM_WORLD_SIZE", "2").status().unwrap();
    let error = workers.report("error", 0);
    assert!(error.contains("as rank 1 of 2, but") && error.contains("makes it rank 0 of 1"), "{error}");
}

#[test]
fn a_missing_library_is_explained() {
    let workers = Workers::new("join", MPI).with("VULKHLO_MPI_LIBRARY", "/no/such/libmpi.so");
    assert!(workers.command().status().unwrap().success());
    let error = workers.report("error", 0);
    assert!(error.contains("/no/such/libmpi.so") && error.contains("install Open MPI or MPICH"), "{error}");
}
