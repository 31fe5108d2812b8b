package sengi.task;

import java.io.EOFException;
import java.io.File;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.util.Base64;
import java.util.HashSet;
import java.util.Properties;
import java.util.Set;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.DataInputBuffer;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.counters.Limits;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.UserGroupInformation;
import sengi.Channel;
import sengi.Message;

/**
 * The JVM of a task process. It runs attempts of one job in turn, and leaves each as little of the
 * one before as it can.
 */
public final class Child {
  private final Channel channel;
  private final Message job;
  private final JobConf conf = new JobConf();

  private Child(Channel channel) throws IOException {
    this.channel = channel;
    job = channel.receive();
    conf.addResource(new Path("job.xml"));
    // As on YARN, a task's `new Configuration()` has the job's settings, and so its file system.
    Configuration.addDefaultResource("job.xml");
    Limits.init(conf);
    UserGroupInformation.setConfiguration(conf);
    if (System.getProperty("user.name").equals("?")) {
      logInWithoutAccount();
    }

    byte[] stored = Base64.getDecoder().decode(job.text("credentials"));
    DataInputBuffer input = new DataInputBuffer();
    input.reset(stored, stored.length);
    Credentials credentials = new Credentials();
    credentials.readFields(input);
    UserGroupInformation user = UserGroupInformation.getLoginUser();
    credentials.addAll(user.getCredentials());
    user.addCredentials(credentials);
    conf.setCredentials(credentials);
  }

  /** Hadoop's own login fails under an id that the host has no name for. */
  private void logInWithoutAccount() throws IOException {
    String name = System.getenv("HADOOP_USER_NAME");
    System.setProperty("user.name", name);
    UserGroupInformation user = UserGroupInformation.createRemoteUser(name);
    String tokens = System.getenv(UserGroupInformation.HADOOP_TOKEN_FILE_LOCATION);
    if (tokens != null) {
      user.addCredentials(Credentials.readTokenStorageFile(new File(tokens), conf));
    }
    UserGroupInformation.setLoginUser(user);
  }

  /** The arguments name the pipes from and to the task process. */
  public static void main(String[] arguments) {
    try {
      Channel channel =
          new Channel(new FileInputStream(arguments[0]), new FileOutputStream(arguments[1]));
      Child child = new Child(channel);
      while (true) {
        channel.send(child.run(channel.receive()));
      }
    } catch (EOFException dismissed) {
      Runtime.getRuntime().halt(0);
    } catch (Throwable thrown) {
      thrown.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }

  private Message run(Message order) {
    Properties properties = (Properties) System.getProperties().clone();
    Set<Thread> threads = userThreads();
    FileSystem.clearStatistics();
    Message outcome;
    try {
      outcome = new Attempt(channel, job, order, conf).run();
      // As at the end of a JVM, this completes the files that the task has left open.
      FileSystem.closeAll();
      outcome.with("is-reusable", threads.containsAll(userThreads()));
    } catch (Throwable thrown) {
      thrown.printStackTrace();
      outcome = new Message("failed").with("message", describe(thrown));
      outcome.with("is-final", thrown instanceof JobCommit.CannotRepeat);
    }
    System.setProperties(properties);
    System.out.flush();
    System.err.flush();
    return outcome;
  }

  private static Set<Thread> userThreads() {
    Set<Thread> threads = new HashSet<>(Thread.getAllStackTraces().keySet());
    threads.removeIf(Thread::isDaemon);
    return threads;
  }

  /** Hadoop wraps what a job throws in layers that say nothing. */
  private static String describe(Throwable thrown) {
    Set<Throwable> seen = new HashSet<>();
    Throwable root = thrown;
    while (root.getCause() != null && seen.add(root)) {
      root = root.getCause();
    }
    String outer = thrown.toString();
    return outer.contains(root.toString()) ? outer : outer + ", caused by " + root;
  }
}
