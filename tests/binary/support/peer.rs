//! The Java programs that tests run as peers, fetched from Maven on first use.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The jars that `tests/peers/NAME/pom.xml` names, with everything that they need.
pub struct JavaPeer {
    jars: PathBuf,
    sources: PathBuf,
}

impl JavaPeer {
    pub fn fetch(name: &str) -> JavaPeer {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/peers").join(name);
        let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers").join(name);
        let (jars, fetched) = (home.join("jars"), home.join("fetched-pom.xml"));
        fs::create_dir_all(&home).unwrap();
        // Tests run side by side, and the first one fetches for all.
        let lock = File::create(home.join("lock")).unwrap();
        lock.lock().unwrap();

        let pom = fs::read(sources.join("pom.xml")).unwrap();
        if fs::read(&fetched).ok().as_ref() != Some(&pom) {
            let _ = fs::remove_dir_all(&jars);
            let mut maven = Command::new("mvn");
            maven.args(["--batch-mode", "--quiet", "dependency:copy-dependencies", "--file"]);
            maven.arg(sources.join("pom.xml")).arg(format!("-DoutputDirectory={}", jars.display()));
            let output = maven.output().expect("this test needs Maven (`mvn`)");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
            fs::write(&fetched, pom).unwrap();
        }
        JavaPeer { jars, sources }
    }

    /// A JVM with the jars and the peer's own folder on its class path. Add a class to run.
    pub fn java(&self) -> Command {
        let mut java = Command::new("java");
        java.arg("-cp").arg(self.class_path());
        java
    }

    pub fn class_path(&self) -> String {
        format!("{}:{}/*", self.sources.display(), self.jars.display())
    }

    /// As `java`, set up to start quickly rather than to run fast.
    pub fn quick_java(&self) -> Command {
        let mut java = self.java();
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
        java
    }

    /// A file of the peer's own folder, such as a Java source file for `java` to run.
    #[cfg(any(feature = "hdfs", feature = "kafka"))]
    pub fn file(&self, name: &str) -> PathBuf {
        self.sources.join(name)
    }
}
