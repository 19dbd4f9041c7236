import java.io.*;
import java.nio.file.Files;
import java.util.*;
import org.apache.avro.file.DataFileStream;
import org.apache.avro.generic.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.*;
import org.apache.hadoop.io.*;
import org.apache.hadoop.io.compress.*;
import org.apache.hadoop.minikdc.MiniKdc;

/**
 * Hadoop's own servers on loopback, in the working folder: two NameNodes and three DataNodes, or
 * with the argument "secure" one of each and a KDC. It writes the clients' site files to site/,
 * answers each line of its input with a line that starts with "=", and ends with its input.
 */
public class Cluster {
  static MiniDFSCluster cluster;
  static DistributedFileSystem fs;
  static int active = 0;
  static final List<MiniDFSCluster.DataNodeProperties> stopped = new ArrayList<>();

  /** Independent readers stand in for the codecs that need native code. */
  static final Map<String, String> STAND_INS = Map.of(
      "org.apache.hadoop.io.compress.ZStandardCodec", "io.airlift.compress.zstd.ZstdCodec",
      "com.hadoop.compression.lzo.LzoCodec", "io.airlift.compress.lzo.LzoCodec",
      "com.hadoop.compression.lzo.LzopCodec", "io.airlift.compress.lzo.LzopCodec");

  static final Configuration reading = new Configuration() {
    @Override
    public Class<?> getClassByName(String name) throws ClassNotFoundException {
      return super.getClassByName(STAND_INS.getOrDefault(name, name));
    }
  };

  public static void main(String[] args) {
    try {
      start(List.of(args).contains("secure"), List.of(args).contains("large-blocks"));
      var input = new BufferedReader(new InputStreamReader(System.in));
      for (String line; (line = input.readLine()) != null; ) {
        String answer;
        try {
          answer = "ok " + obey(line.split(" "));
        } catch (Exception e) {
          e.printStackTrace();
          answer = e.toString().replace('\n', ' ');
        }
        System.out.println("=" + answer);
      }
    } catch (Throwable e) {
      e.printStackTrace();
    }
    Runtime.getRuntime().halt(0);
  }

  static void start(boolean secure, boolean largeBlocks) throws Exception {
    var site = new Configuration(false);
    site.set("dfs.replication", secure ? "1" : "2");
    site.set("dfs.blocksize", largeBlocks ? "128m" : "2m");
    var conf = new HdfsConfiguration();
    conf.set("dfs.heartbeat.interval", "1");
    conf.set("dfs.namenode.heartbeat.recheck-interval", "500");
    conf.set("dfs.namenode.stale.datanode.interval", "3000");
    conf.set("dfs.namenode.avoid.write.stale.datanode", "true");
    conf.set("dfs.namenode.redundancy.considerLoad", "false");
    conf.set("dfs.ha.tail-edits.period", "1");
    conf.set("hadoop.proxyuser.flume.hosts", "*");
    conf.set("hadoop.proxyuser.flume.users", "alice");
    if (secure) {
      secure(site, conf);
    }
    site.forEach(it -> conf.set(it.getKey(), it.getValue()));
    var builder = new MiniDFSCluster.Builder(conf, new File("dfs").getAbsoluteFile());
    if (secure) {
      cluster = builder.numDataNodes(1).build();
      site.set("fs.defaultFS", "hdfs://localhost:" + cluster.getNameNodePort());
    } else {
      cluster = builder.numDataNodes(3).nnTopology(MiniDFSNNTopology.simpleHATopology()).build();
      cluster.transitionToActive(0);
      site.set("fs.defaultFS", "hdfs://myha01");
      site.set("dfs.nameservices", "myha01");
      site.set("dfs.ha.namenodes.myha01", "nn0,nn1");
      site.set("dfs.client.failover.proxy.provider.myha01",
          "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider");
      for (int n = 0; n < 2; n++) {
        site.set("dfs.namenode.rpc-address.myha01.nn" + n, "127.0.0.1:" + cluster.getNameNodePort(n));
      }
    }
    cluster.waitActive();
    site.forEach(it -> reading.set(it.getKey(), it.getValue()));
    reading.set("io.compression.codecs", String.join(",", STAND_INS.values()));
    fs = (DistributedFileSystem) FileSystem.get(reading);
    fs.setPermission(new Path("/"), new FsPermission("777"));
    new File("site").mkdir();
    for (String name : List.of("core", "hdfs")) {
      var part = new Configuration(false);
      for (var it : site) {
        if (it.getKey().startsWith("dfs.") == name.equals("hdfs")) {
          part.set(it.getKey(), it.getValue());
        }
      }
      try (var out = new FileOutputStream("site/" + name + "-site.xml")) {
        part.writeXml(out);
      }
    }
  }

  static void secure(Configuration site, Configuration conf) throws Exception {
    var settings = MiniKdc.createConf();
    settings.setProperty(MiniKdc.KDC_BIND_ADDRESS, "localhost");
    var kdc = new MiniKdc(settings, new File(".").getAbsoluteFile());
    kdc.start();
    Files.writeString(new File("krb5.conf").toPath(), String.format(
        "[libdefaults]%ndefault_realm = %1$s%nudp_preference_limit = 1%nrdns = false%n"
            + "dns_canonicalize_hostname = false%ndns_lookup_kdc = false%ndns_lookup_realm = false%n"
            + "[realms]%n%1$s = {%nkdc = 127.0.0.1:%2$d%n}%n",
        kdc.getRealm(), kdc.getPort()));
    var keytab = new File("hdfs.keytab").getAbsoluteFile();
    kdc.createPrincipal(keytab, "hdfs/localhost", "HTTP/localhost");
    kdc.createPrincipal(new File("flume.keytab"), "flume");
    site.set("hadoop.security.authentication", "kerberos");
    site.set("hadoop.rpc.protection", "privacy");
    site.set("dfs.data.transfer.protection", "privacy");
    for (String role : List.of("namenode", "datanode")) {
      site.set("dfs." + role + ".kerberos.principal", "hdfs/localhost@" + kdc.getRealm());
      conf.set("dfs." + role + ".keytab.file", keytab.toString());
    }
    conf.set("dfs.web.authentication.kerberos.principal", "HTTP/localhost@" + kdc.getRealm());
    conf.set("dfs.block.access.token.enable", "true");
    conf.set("ignore.secure.ports.for.testing", "true");
  }

  static Object obey(String[] words) throws Exception {
    Path path = words.length > 1 ? new Path(words[1]) : null;
    switch (words[0]) {
      case "list" -> {
        var rows = new StringJoiner(" ");
        for (var file : filesUnder(path)) {
          rows.add(file.getPath().toUri().getPath() + "=" + file.getLen());
        }
        return rows;
      }
      case "owner" -> {
        var file = fs.getFileStatus(path);
        return file.getOwner() + " " + file.getPermission() + " " + file.getReplication();
      }
      case "read" -> {
        try (var out = new BufferedOutputStream(new FileOutputStream(words[2]))) {
          decode(path, out);
        }
      }
      case "write" -> {
        try (var in = new FileInputStream(words[2]); var out = fs.create(path)) {
          for (byte[] group; (group = in.readNBytes(8 << 20)).length > 0; out.hsync()) {
            out.write(group);
          }
        }
      }
      case "mkdir" -> {
        fs.mkdirs(path);
        fs.setPermission(path, new FsPermission(words[2]));
      }
      case "rename" -> fs.rename(path, new Path(words[2]));
      case "delete" -> fs.delete(path, true);
      case "quota" -> fs.setQuota(path, Long.parseLong(words[2]), Long.parseLong(words[3]));
      case "erasure-code" -> {
        fs.enableErasureCodingPolicy("XOR-2-1-1024k");
        fs.setErasureCodingPolicy(path, "XOR-2-1-1024k");
      }
      case "safe-mode" -> fs.setSafeMode(words[1].equals("on") ? SafeModeAction.ENTER : SafeModeAction.LEAVE);
      case "fail-over" -> {
        cluster.transitionToStandby(active);
        cluster.transitionToActive(active = 1 - active);
      }
      case "stop-namenode" -> cluster.shutdownNameNode(active);
      case "take-over" -> {
        cluster.transitionToActive(active = 1 - active);
        cluster.restartNameNode(1 - active, true);
      }
      case "stop-datanode" -> {
        // One that holds the newest block of this file.
        var blocks = fs.getClient().getLocatedBlocks(words[1], 0, Long.MAX_VALUE);
        var holder = blocks.getLastLocatedBlock().getLocations()[Integer.parseInt(words[2])];
        stopped.add(cluster.stopDataNode(holder.getXferAddr()));
      }
      case "start-datanodes" -> {
        while (!stopped.isEmpty()) {
          cluster.restartDataNode(stopped.remove(0), true);
        }
        cluster.waitActive();
      }
      default -> throw new IllegalArgumentException(words[0]);
    }
    return "";
  }

  static List<FileStatus> filesUnder(Path dir) throws IOException {
    var files = new ArrayList<FileStatus>();
    for (var entry : fs.exists(dir) ? fs.listStatus(dir) : new FileStatus[0]) {
      files.addAll(entry.isDirectory() ? filesUnder(entry.getPath()) : List.of(entry));
    }
    return files;
  }

  /** Writes a line for each event, with the readers that a Hadoop job would choose. */
  static void decode(Path path, OutputStream out) throws IOException {
    FileSystem home = path.getFileSystem(reading);
    String magic;
    try (var in = home.open(path)) {
      magic = new String(in.readNBytes(3));
    }
    if (magic.equals("SEQ")) {
      try (var file = new SequenceFile.Reader(reading, SequenceFile.Reader.file(path))) {
        Writable value = file.getValueClass() == Text.class ? new Text() : new BytesWritable();
        while (file.next(new LongWritable(), value)) {
          out.write(((BinaryComparable) value).getBytes(), 0, ((BinaryComparable) value).getLength());
          out.write('\n');
        }
      }
      return;
    }
    CompressionCodec codec = new CompressionCodecFactory(reading).getCodec(path);
    try (InputStream in = codec == null ? home.open(path) : codec.createInputStream(home.open(path))) {
      if (!magic.equals("Obj")) {
        in.transferTo(out);
        return;
      }
      for (Object datum : new DataFileStream<>(in, new GenericDatumReader<>())) {
        if (datum instanceof GenericRecord event) {
          var body = (java.nio.ByteBuffer) event.get("body");
          out.write(body.array(), body.position(), body.remaining());
        } else {
          out.write(datum.toString().getBytes());
        }
        out.write('\n');
      }
    }
  }
}
