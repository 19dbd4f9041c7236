//! The mapping file, and the errors for types that flumers lacks.

use std::fs;

use crate::agent::{Agent, Plan};
use crate::config::CONF_DIR_PROPERTY;

const AGENT: &str = "a1.sources = r\na1.channels = c\na1.sinks = k
a1.sources.r.type = seq\na1.sources.r.channels = c\na1.channels.c.type = memory
a1.sinks.k.type = null\na1.sinks.k.channel = c\n";

fn plan(changes: &str, mapping: &str) -> (Option<Plan>, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("classes.properties"), mapping).unwrap();
    let builder = Agent::builder("a1").text([AGENT, changes].concat()).property("size", "7");
    let (plan, problems) =
        builder.property(CONF_DIR_PROPERTY, folder.path().to_str().unwrap()).plan();
    (plan, problems.to_string())
}

#[test]
fn a_class_in_any_role_gets_a_type_presets_and_new_names_for_its_keys() {
    let (plan, problems) = plan(
        "a1.sources.r.type = x.Source\na1.sources.r.rows = 5\na1.sources.r.colour = red
         a1.sources.r.interceptors = i\na1.sources.r.interceptors.i.type = x.Etl$Builder
         a1.channels.c.type = x.Channel\na1.channels.c.transactionCapacity = 9
         a1.sinks.k.type = hive",
        "\u{feff}x.Source.type = seq\r\nx.Source.rename.rows = totalEvents\r
         x.Source.totalEvents = 1\r\nx.Source.rename.colour =\r\nx.Source.batchSize = ${sys:size}\r
         x.Etl.type = json\r\nx.Etl.time.field = ts\r
         x.Channel.type = memory\r\nx.Channel.transactionCapacity = 8\r\nhive.type = logger\r
         x.Unused.type = nothing\r\n",
    );
    assert_eq!(problems, "");
    let plan = plan.unwrap();
    let settings = plan.sources[0].settings.iter().map(|(key, value)| format!("{key}={value} "));
    assert_eq!(
        settings.collect::<String>(),
        "batchSize=7 channels=c interceptors=i interceptors.i.time.field=ts \
         interceptors.i.type=json totalEvents=5 type=seq "
    );
    assert_eq!(
        (plan.channels[0].transaction_capacity(), plan.sinks[0].configured.kind),
        (9, "logger")
    );
}

#[test]
fn a_problem_points_at_the_file_that_has_it() {
    for (mapping, runs, place, expected) in [
        ("x.Sink.type = loger", false, "classes.properties:1:", "did you mean `logger`?"),
        ("x.Sink.type = x.Sink", false, "classes.properties:1:", "no sink of type `x.Sink`"),
        ("x.Sink.type = null\nx.Sink.batchSize = many", false, "classes.properties:2:", "whole"),
        ("x.Sink.type = null\nx.Sink.batchsize = 1", true, "classes.properties:2:", "`batchSize`?"),
        ("x.Sink = null", false, "classes.properties:1:", "`<class>.type = <type>`"),
        ("x.Sink.type = null\nx.Sink.rename.n = batchSize", false, "settings:10:", "whole"),
        ("", false, "settings:9:", "write `x.Sink.type = <type>` in `classes.properties`"),
    ] {
        let (plan, shown) = plan("a1.sinks.k.type = x.Sink\na1.sinks.k.n = few", mapping);
        assert!(
            plan.is_some() == runs && shown.contains(place) && shown.contains(expected),
            "{shown}"
        );
    }
}

#[test]
fn what_flume_has_and_flumers_lacks_is_refused_by_name() {
    let interceptor = "sources.r.interceptors = i\na1.sources.r.interceptors.i";
    for (component, wanted, expected) in [
        ("sources.r", "JMS", "Flume's JMS source"),
        ("sources.r", "org.apache.flume.source.twitter.TwitterSource", "Flume's Twitter source"),
        ("sources.r", "org.apache.flume.source.scribe.ScribeSource", "Flume's Scribe source"),
        ("sources.r", "org.apache.flume.source.avroLegacy.AvroLegacySource", "legacy Avro source"),
        ("sinks.k", "asynchbase", "Flume's asynchronous HBase sink"),
        ("sinks.k", "org.apache.flume.sink.solr.morphline.MorphlineSolrSink", "Flume's Solr sink"),
        ("sinks.k", "org.apache.kudu.flume.sink.KuduSink", "Flume's Kudu sink"),
        ("channels.c", "jdbc", "Flume's JDBC channel"),
        (
            interceptor,
            "org.apache.flume.sink.solr.morphline.MorphlineInterceptor$Builder",
            "Flume's morphline",
        ),
        ("sinks.k", "com.example.HBaseSink", "`com.example.HBaseSink.type = <type>`"),
        ("sinks.k", "com.example.Logger", "`com.example.Logger.type = <type>`"),
        ("sinks.k", "org.apache.flume.sink.hdfs.HdfsEventSink", "did you mean `hdfs`?"),
        (interceptor, "x.Etl$Builder", "`x.Etl$Builder.type = <type>`"),
    ] {
        let (plan, shown) = plan(&format!("a1.{component}.type = {wanted}"), "");
        assert!(plan.is_none() && shown.contains(expected), "{shown}");
    }
}
