<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of an Apache Kafka broker and its Java client, which the tests run as peers. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>flumers.peers</groupId>
  <artifactId>kafka</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <!-- 4.4.0 drops the transaction markers of a partition that has no leader. -->
      <version>4.0.2</version>
    </dependency>
  </dependencies>
</project>
