//! Hadoop's own servers, run by `tests/peers/hadoop/Cluster.java`.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use super::{Driven, JavaPeer, Scratch};

/// Among its files are the folder `site`, and keytabs.
pub struct Hadoop(Driven);

impl Hadoop {
    pub fn start(args: &[&str]) -> Hadoop {
        Hadoop::start_with(JavaPeer::quick_java, args)
    }

    pub fn start_with(jvm: fn(&JavaPeer) -> Command, args: &[&str]) -> Hadoop {
        let peer = JavaPeer::fetch("hadoop");
        let mut java = jvm(&peer);
        java.args(["-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
        java.arg("--add-opens=java.security.jgss/sun.security.krb5=ALL-UNNAMED");
        java.arg(peer.file("Cluster.java")).args(args);
        let hadoop = Hadoop(Driven::start(java, Scratch::new()));
        hadoop.ask("list /");
        hadoop
    }

    pub fn list(&self, folder: &str) -> BTreeMap<String, u64> {
        let rows = self.ask(&format!("list {folder}"));
        let rows = rows.split(' ').filter_map(|row| row.rsplit_once('='));
        rows.map(|(path, len)| (path.to_owned(), len.parse().unwrap())).collect()
    }

    pub fn read(&self, path: &str) -> Vec<u8> {
        self.ask(&format!("read {path} decoded"));
        fs::read(self.path("decoded")).unwrap()
    }
}

impl std::ops::Deref for Hadoop {
    type Target = Driven;

    fn deref(&self) -> &Driven {
        &self.0
    }
}
