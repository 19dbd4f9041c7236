<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of an Apache Flume agent, which the tests run as a peer. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>flumers.peers</groupId>
  <artifactId>flume</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.flume</groupId>
      <artifactId>flume-ng-node</artifactId>
      <version>1.11.0</version>
    </dependency>
  </dependencies>
</project>
