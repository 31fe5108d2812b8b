import java.io.File;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.*;
import java.security.PrivilegedExceptionAction;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.util.ToolRunner;

/**
 * Runs each line of a file in one JVM, and prints a transcript. A line is for Hadoop's shell, as
 * another user if it begins with {@code @NAME}, or else it names a subcommand of {@code hdfs}.
 */
public class ShellScript {
  static final Map<String, String> TOOLS = Map.of(
      "dfsadmin", "org.apache.hadoop.hdfs.tools.DFSAdmin",
      "snapshotDiff", "org.apache.hadoop.hdfs.tools.snapshot.SnapshotDiff",
      "lsSnapshottableDir", "org.apache.hadoop.hdfs.tools.snapshot.LsSnapshottableDir");

  static ClassLoader serverJars;

  public static void main(String[] args) throws Exception {
    String url = args[0];
    for (String line : Files.readAllLines(Path.of(args[1]))) {
      System.out.println("$ " + line);
      String[] words = line.split(" ");
      String[] rest = Arrays.copyOfRange(words, 1, words.length);
      int status;
      if (words[0].startsWith("@")) {
        PrivilegedExceptionAction<Integer> command = () -> shell(url, rest);
        status = UserGroupInformation.createRemoteUser(words[0].substring(1)).doAs(command);
      } else if (TOOLS.containsKey(words[0])) {
        status = tool(url, TOOLS.get(words[0]), rest);
      } else {
        status = shell(url, words);
      }
      System.out.println("[exit " + (status & 255) + "]");
    }
  }

  static int shell(String url, String[] words) throws Exception {
    Configuration conf = new Configuration();
    conf.set("fs.defaultFS", url);
    int status = ToolRunner.run(conf, new FsShell(), words);
    // A cached client would keep the settings of the line that made it.
    FileSystem.closeAll();
    return status;
  }

  /** These tools are among the servers' jars, which are of another version than the client's. */
  static int tool(String url, String name, String[] words) throws Exception {
    if (serverJars == null) {
      List<URL> jars = new ArrayList<>();
      for (File file : new File(System.getProperty("server.jars")).listFiles()) {
        jars.add(file.toURI().toURL());
      }
      serverJars = new URLClassLoader(jars.toArray(URL[]::new), ClassLoader.getPlatformClassLoader());
    }
    List<String> arguments = new ArrayList<>(List.of("-fs", url));
    arguments.addAll(List.of(words));
    Thread thread = Thread.currentThread();
    ClassLoader own = thread.getContextClassLoader();
    thread.setContextClassLoader(serverJars);
    try {
      Object tool = serverJars.loadClass(name).getConstructor().newInstance();
      return (int) serverJars.loadClass("org.apache.hadoop.util.ToolRunner")
          .getMethod("run", serverJars.loadClass("org.apache.hadoop.util.Tool"), String[].class)
          .invoke(null, tool, arguments.toArray(String[]::new));
    } finally {
      thread.setContextClassLoader(own);
    }
  }
}
